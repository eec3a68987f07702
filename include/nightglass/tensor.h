#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "nightglass/export.h"

namespace nightglass {

/// Floats in C order that the caller owns, and keeps alive for the call.
struct TensorView {
  const float* data = nullptr;
  std::vector<std::int64_t> shape{};
};

/// Floats in C order, in host memory.
struct NIGHTGLASS_API Tensor {
  std::vector<std::int64_t> shape{};
  std::vector<float> values{};

  /// Reads a NumPy `.npy` file of floats.
  static Tensor read(const std::filesystem::path& path);
  /// Writes a NumPy `.npy` file, whole or not at all.
  void write(const std::filesystem::path& path) const;

  /// Throws ArgumentError unless `values` has the length that `shape` asks for.
  operator TensorView() const;  // NOLINT(google-explicit-constructor): as string to string_view
};

/// Gives memory for the floats of a tensor of this shape. The caller owns it.
using TensorAllocator = std::function<float*(const std::vector<std::int64_t>& shape)>;

}  // namespace nightglass
