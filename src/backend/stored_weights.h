#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/backend.h"

namespace nightglass {

/// The bits of the nearest fp16, with ties to even. `value` is finite, and nearer to 65504 than to 65536.
std::uint16_t to_half(float value);
/// The same for bf16, and for any value.
std::uint16_t to_bfloat16(float value);

/// Stores weights of layer `layer` as `type`. Throws DeviceError if fp16 cannot hold one of them.
void write_weights(std::span<const float> values, ElementType type, int layer, Address to);

[[noreturn]] void fail_fp16_overflow(const std::string& device);

}  // namespace nightglass
