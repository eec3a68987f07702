#pragma once

#include <algorithm>
#include <array>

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
    const int taps = filters.taps();
    if (Stride{filters.count} * filters.channels * taps < lanes_ * depth_) clear(stored, filters.block);
    std::copy_n(filters.biases + filters.first, filters.count, stored.as<float>() + filters.first);

    const Stride width = row_floats(filters.block);
    float* const first = first_of(stored, filters.block);
    // A vector of filters at a time, so that each line is written once.
    std::array<ops::FilterWeights, kMostLanes> places{};
    for (int lane = 0; lane < filters.count; ++lane) places[lane] = filters.place(filters.first + lane);
    for (int channel = 0; channel < filters.channels; ++channel) {
      std::array<const float*, kMostLanes> from;
      std::array<float*, kMostLanes> to;
      for (int lane = 0; lane < filters.count; ++lane) {
        from[lane] = filters.kernel + ops::weight_index(places[lane], channel, 0);
        to[lane] = first + position(filters.first + lane, channel) * width + lane;
      }
      for (int tap = 0; tap < taps; ++tap) {
        for (int lane = 0; lane < filters.count; ++lane)
          to[lane][tap * tap_stride * width] = flush_tiny(from[lane][tap * places[0].tap_stride]);
      }
    }
  }

  void clear(Address stored, int block) const {
    std::fill_n(stored.as<float>() + block * lanes_, lanes_, 0.F);
    for (Stride i = 0; i < depth_; ++i) std::fill_n(first_of(stored, block) + i * row_floats(block), lanes_, 0.F);
  }

 private:
  static constexpr int kMostLanes = 16;

  Stride row_floats(int block) const { return Stride{vectors(block / panel_vectors_)} * lanes_; }
  float* first_of(Address stored, int block) const {
    return weights(stored, block / panel_vectors_) + block % panel_vectors_ * lanes_;
  }

  int lanes_;
  int panel_vectors_;
  int blocks_;
  Stride depth_;
};

}  // namespace nightglass::cpu
