#include "backend/stored_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "base/errors.h"

namespace nightglass {
namespace {

bool fits_half(float value) {
  return std::abs(value) < 65520.F;
}

}  // namespace

// Without branches, so that it is vectorised: a large network has 10^8 weights.
std::uint16_t to_half(float value) {
  constexpr std::uint32_t kSmallestNormal = 113U << 23;
  constexpr std::uint32_t kExponentOffset = 112U << 23;
  const auto magnitude = std::bit_cast<std::uint32_t>(std::abs(value));
  const std::uint32_t normal = (magnitude - kExponentOffset + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Floats near 0.5 are as far apart as the subnormals of fp16, so the addition does the rounding.
  const std::uint32_t subnormal =
      std::bit_cast<std::uint32_t>(std::abs(value) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  const std::uint32_t is_normal = 0U - static_cast<std::uint32_t>(magnitude >= kSmallestNormal);
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000;
  return static_cast<std::uint16_t>(sign | (normal & is_normal) | (subnormal & ~is_normal));
}

void write_weights(std::span<const float> values, ElementType type, int layer, Address to) {
  if (type == ElementType::float32) return to.buffer->write(to.offset, std::as_bytes(values));
  if (type == ElementType::float16 &&
      std::count_if(values.begin(), values.end(), [](float value) { return !fits_half(value); }) > 0) {
    fail<DeviceError>(
        "layer {} has a weight of {} once its batch norm is folded in, and fp16 ends at 65504. Use precision fp32",
        layer, *std::ranges::find_if_not(values, fits_half));
  }
  std::vector<std::uint16_t> halves(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    halves[i] = type == ElementType::float16 ? to_half(values[i]) : to_bfloat16(values[i]);
  to.buffer->write(to.offset, std::as_bytes(std::span(halves)));
}

void fail_fp16_overflow(const std::string& device) {
  fail<DeviceError>(
      "{}: the network's output is not finite. Its values have probably passed 65504, the largest in fp16. "
      "Use precision fp32",
      device);
}

}  // namespace nightglass
