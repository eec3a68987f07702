#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace nightglass {

/// Random numbers that are a function of a seed, a stream and a position (SplitMix64). So they need no state to be
/// saved, and do not depend on which thread asks, or in what order.
class RandomStream {
 public:
  RandomStream(std::uint64_t seed, std::uint64_t stream) : key_(mix((seed << 32 | seed >> 32) + stream)) {}

  std::uint64_t bits(std::uint64_t position) const { return mix(key_ + (position + 1) * 0x9E3779B97F4A7C15); }
  /// From 0 up to 1.
  double uniform(std::uint64_t position) const { return static_cast<double>(bits(position) >> 11) * 0x1p-53; }
  /// With mean 0 and deviation 1. It takes two positions, 2·`position` and the next.
  double normal(std::uint64_t position) const {
    return std::sqrt(-2 * std::log(1 - uniform(2 * position))) *
           std::cos(2 * std::numbers::pi * uniform(2 * position + 1));
  }

 private:
  static std::uint64_t mix(std::uint64_t z) {
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  std::uint64_t key_;
};

}  // namespace nightglass
