#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/backend.h"

namespace nightglass {

/// The bits of the nearest fp16, with ties to even. `value` is finite, and nearer to 65504 than to 65536.
std::uint16_t to_half(float value);
/// The same for bf16, and for any value.
inline std::uint16_t to_bfloat16(float value) {
  constexpr std::uint16_t kNotANumber = 0x7FC0;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const auto rounded = static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  return std::isnan(value) ? kNotANumber : rounded;
}

/// Stores weights of layer `layer` as `type`. Throws DeviceError if fp16 cannot hold one of them.
void write_weights(std::span<const float> values, ElementType type, int layer, Address to);

[[noreturn]] void fail_fp16_overflow(const std::string& device);

}  // namespace nightglass
