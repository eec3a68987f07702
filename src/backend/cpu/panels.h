#pragma once

#include <algorithm>

#include "backend/cpu/convolution.h"

namespace nightglass::cpu {

/// A convolution's weights as the GEMM reads them: the filters in panels of a few vectors, each panel
/// [depth][filters], after the biases of all. Whatever is padding is zero.
class Panels {
 public:
  Panels(const Machine& machine, int filters, Stride depth)
      : Panels(machine, filters, depth, machine.microkernels.panel_vectors) {}
  Panels(const Machine& machine, int filters, Stride depth, int panel_vectors)
      : lanes_(machine.lanes()), panel_vectors_(panel_vectors), blocks_(ceil_div(filters, lanes_)), depth_(depth) {}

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
    if (Stride{filters.count} * filters.channels * taps < lanes_ * depth_) {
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
            first[at * width + lane] = flush_tiny(filters.kernel[ops::weight_index(place, channel, tap)]);
          }
        }
      }
    }
  }

 private:
  static constexpr int kRunLines = 64;

  int lanes_;
  int panel_vectors_;
  int blocks_;
  Stride depth_;
};

}  // namespace nightglass::cpu
