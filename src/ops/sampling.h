#ifdef __cplusplus
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "nightglass/image.h"
#include "ops/portable.h"

// Every way of fitting an image to a network is bilinear and separable, so two tables of taps describe it, and one
// kernel on each device serves them all.
namespace nightglass::ops {

/// One row or column of the network's input: (1 - weight)·source[first] + weight·source[second].
struct Tap {
  static constexpr std::int32_t kOutside = -1;  ///< As `first`: the letterbox's border.
  std::int32_t first = kOutside;
  std::int32_t second = kOutside;
  float weight = 0;
};

inline constexpr float kLetterboxGrey = 0.5F;

/// An image with exactly the network's channels. BGR and grey are a matter of the channel stride.
struct Pixels {
  const std::byte* data = nullptr;
  Size size;
  int channels = 0;
  Sample sample = Sample::uint8;
  Strides strides;
};

NG_PORTABLE int sample_bytes(Sample sample) {
  if (sample == Sample::uint8) return 1;
  return sample == Sample::uint16 ? 2 : 4;
}

NG_PORTABLE float white_level(Sample sample) {
  if (sample == Sample::uint8) return 255;
  return sample == Sample::uint16 ? 65535 : 1;
}

/// Whether a float can be a pixel's. Resampling overshoots black and white a little, but never this far. It has no
/// branch, so that loops over it are vectorised.
NG_PORTABLE int is_near_unit_range(float value) {
  return static_cast<int>(value >= -0.5F) & static_cast<int>(value <= 2);
}

/// A caller's pixels need not be aligned.
template <class T>
NG_PORTABLE float load_sample(const std::byte* at) {
  T value;
  memcpy(&value, at, sizeof value);
  return static_cast<float>(value);
}

/// From 0 to the white level.
NG_PORTABLE float read_sample(const Pixels& image, int channel, int y, int x) {
  const std::byte* at = image.data + y * image.strides.row + x * image.strides.pixel + channel * image.strides.channel;
  if (image.sample == Sample::uint8) return load_sample<std::uint8_t>(at);
  return image.sample == Sample::uint16 ? load_sample<std::uint16_t>(at) : load_sample<float>(at);
}

#endif

NG_PORTABLE float blend(float first, float second, float weight) {
  return first + weight * (second - first);
}

NG_PORTABLE float to_unit(float value, float white, bool round_to_byte) {
  return round_to_byte ? floorf(value * (255 / white) + 0.5F) / 255 : value / white;
}

#ifdef __cplusplus
/// One value of the network's input, from 0 to 1.
NG_PORTABLE float sample(const Pixels& image, int channel, const Tap& row, const Tap& column, bool round_to_byte) {
  if (row.first == Tap::kOutside || column.first == Tap::kOutside) return kLetterboxGrey;
  const auto across = [&](int y) {
    return blend(read_sample(image, channel, y, column.first), read_sample(image, channel, y, column.second),
                 column.weight);
  };
  return to_unit(blend(across(row.first), across(row.second), row.weight), white_level(image.sample), round_to_byte);
}

}  // namespace nightglass::ops

namespace nightglass {

struct CodedPicture;

/// An image, and how to fit it to the network.
struct Frame {
  ops::Pixels pixels;          ///< Without data, if the device computes them from `coded` or `on_device`.
  std::vector<ops::Tap> rows;  ///< One for each row of the network's input.
  std::vector<ops::Tap> columns;
  bool round_to_byte = false;
  const CodedPicture* coded = nullptr;   ///< See `Device::can_decode`.
  int callers = 1;                       ///< The threads that are in the model as this frame enters, its own included.
  std::optional<ImageView> on_device{};  ///< The caller's image, if it is there already. See `Device::await_image`.
};

}  // namespace nightglass
#endif
