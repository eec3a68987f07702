#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cpu/convolution.h"

namespace nightglass::cpu {

/// Rounds to the nearest, and ties to even.
inline std::uint16_t to_bfloat16(float value) {
  constexpr std::uint16_t kNotANumber = 0x7FC0;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::isnan(value) ? kNotANumber : static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/// A convolution's weights as the GEMM reads them: the filters in panels of a few vectors, each panel
/// [depth][filters], after the biases of all. Whatever is padding is zero.
class Panels {
 public:
  /// With `pairs`, each float of the depth holds two weights in bf16.
  Panels(const Machine& machine, int filters, Stride depth, bool pairs = false)
      : lanes_(machine.lanes()),
        panel_vectors_(machine.microkernels.panel_vectors),
        blocks_(ceil_div(filters, lanes_)),
        depth_(depth),
        pairs_(pairs) {}

  int count() const { return ceil_div(blocks_, panel_vectors_); }
  int first_block(int panel) const { return panel * panel_vectors_; }
  int vectors(int panel) const { return lesser(panel_vectors_, blocks_ - first_block(panel)); }
  std::size_t bytes() const { return blocks_ * lanes_ * (depth_ + 1) * sizeof(float); }

  const float* bias(Address stored, int panel) const { return stored.as<float>() + first_block(panel) * lanes_; }
  /// The panel's weights from position `depth` on.
  float* weights(Address stored, int panel, Stride depth = 0) const {
    return stored.as<float>() + (blocks_ + first_block(panel) * depth_ + depth * vectors(panel)) * lanes_;
  }

  /// `position(filter, channel)` says where along the depth, counted in weights, a channel's first tap belongs. The
  /// channel is counted within the filter's group.
  template <class Position>
  void store(const FilterBlock& filters, Address stored, Stride tap_stride, const Position& position) const {
    float* const biases = stored.as<float>() + filters.first;
    std::fill(std::copy_n(filters.biases + filters.first, filters.count, biases), biases + lanes_, 0.F);

    const int panel = filters.block / panel_vectors_;
    const Stride width = vectors(panel) * lanes_;
    float* const first = weights(stored, panel) + (filters.block - first_block(panel)) * lanes_;
    const int taps = filters.taps();
    if (Stride{filters.count} * filters.channels * taps < lanes_ * depth_ * (pairs_ ? 2 : 1)) {
      for (Stride i = 0; i < depth_; ++i) std::fill_n(first + i * width, lanes_, 0.F);
    }

    // A few channels at a time, so that the lines being filled stay in the first-level cache.
    const int run = ceil_div(kRunLines, taps);
    for (int begin = 0; begin < filters.channels; begin += run) {
      for (int lane = 0; lane < filters.count; ++lane) {
        const ops::FilterWeights place = filters.place(filters.first + lane);
        for (int channel = begin; channel < lesser(begin + run, filters.channels); ++channel) {
          Stride at = position(filters.first + lane, channel);
          for (int tap = 0; tap < taps; ++tap, at += tap_stride) {
            put(flush_tiny(filters.kernel[ops::weight_index(place, channel, tap)]), first + lane, at, width);
          }
        }
      }
    }
  }

 private:
  static constexpr int kRunLines = 64;

  void put(float weight, float* filter, Stride position, Stride width) const {
    if (pairs_) {
      const std::uint16_t half = to_bfloat16(weight);
      std::memcpy(reinterpret_cast<std::byte*>(filter + (position >> 1) * width) + (position & 1) * sizeof half, &half,
                  sizeof half);
    } else {
      filter[position * width] = weight;
    }
  }

  int lanes_;
  int panel_vectors_;
  int blocks_;
  Stride depth_;
  bool pairs_;
};

}  // namespace nightglass::cpu
