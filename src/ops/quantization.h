#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "base/numeric.h"

namespace nightglass::ops {

/// Real numbers as bytes: value = (byte - zero_point) · scale.
struct Quantization {
  float scale = 0;  ///< 0 for none.
  int zero_point = 0;

  bool operator==(const Quantization&) const = default;
  explicit operator bool() const { return scale > 0; }

  int quantize(float value) const {
    const float level = std::nearbyint(value / scale) + static_cast<float>(zero_point);
    return level > 0 ? static_cast<int>(std::min(level, 255.F)) : 0;
  }
  float dequantize(int byte) const { return static_cast<float>(byte - zero_point) * scale; }
};

/// Of a network's input, which is from 0 to 1.
inline constexpr Quantization kPixelQuantization{1.F / 255, 0};

/// The step of one filter's int8 weights, which are in the order [row][column][channel].
///
/// It keeps the sum of any two neighbours within ±128 as well, which costs less than half a bit. Then the 16-bit sums
/// of two products, which is all that x86 has before VNNI, cannot saturate.
inline float weight_scale(std::span<const float> weights) {
  float largest = 0;
  float previous = 0;
  for (const float weight : weights) {
    largest = std::max({largest, std::abs(weight), std::abs(weight + previous)});
    previous = weight;
  }
  return std::max(largest / 127, 1e-20F);
}

/// A weight in steps of its filter's scale, whose inverse is given.
inline std::int8_t weight_level(float weight, float inverse_scale) {
  const float steps = weight * inverse_scale;
  return static_cast<std::int8_t>(steps + std::copysign(0.5F, steps));
}

}  // namespace nightglass::ops
