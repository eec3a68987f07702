#pragma once

#include <cstdint>

#include "base/numeric.h"
#include "ops/layout.h"

// What the host tells the kernels about tensors.
namespace nightglass::cuda {

/// Tuned kernels take this many channels at a time: 16 bytes of fp16.
inline constexpr int kBlock = 8;
/// The block of a network's input that has no more channels than this.
inline constexpr int kThinBlock = 4;

/// The block of a device in int8, whose GEMMs read 16 bytes at a time too.
inline constexpr int kByteBlock = 16;

/// A tensor in any layout.
struct Storage {
  void* data = nullptr;
  Layout layout;
};

/// A channels-last tensor that starts on a block. Strides count elements. Its images follow each other without gaps,
/// so pixels may be counted through the whole batch.
struct View {
  void* data = nullptr;  ///< The first channel of the first pixel.
  Shape shape;
  std::int64_t image_stride = 0;
  int pixel_stride = 0;
  ops::Quantization quantization{};  ///< If it is in bytes.
  float levels_in_one = 0;           ///< The inverse of their scale.
  float zero_level = 0;              ///< Their zero point.

  template <class T>
  NG_PORTABLE T* at(int image, int pixel, int channel) const {
    return static_cast<T*>(data) + image * image_stride + (std::int64_t{pixel} * pixel_stride + channel);
  }
};

/// Division by a multiplication and a shift (Granlund and Montgomery), for dividends from 0 to 2^31 - 1.
class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  Divisor() = default;
  explicit Divisor(int value) : value_(value) {
    const auto wide = static_cast<std::uint64_t>(value);
    while ((std::uint64_t{1} << shift_) < wide) ++shift_;
    multiplier_ = static_cast<std::uint32_t>((((std::uint64_t{1} << shift_) - wide) << 32) / wide + 1);
  }

  NG_PORTABLE int value() const { return value_; }
  NG_PORTABLE Result divide(int dividend) const {
    const auto bits = static_cast<std::uint32_t>(dividend);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{bits} * multiplier_ >> 32);
    const auto quotient = static_cast<int>((high + bits) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
  std::uint32_t multiplier_ = 1;
  std::uint32_t shift_ = 0;
};

}  // namespace nightglass::cuda
