#pragma once

#include "backend/cpu/kernel.h"

namespace nightglass::cpu {

/// Weight decay leaves dead channels with weights whose products are denormal, and those are slow.
inline float flush_tiny(float weight) {
  return weight > -1e-30F && weight < 1e-30F ? 0 : weight;
}

/// A convolution's weights as the matrix product reads them: the filters in panels of a few vectors, each panel
/// [depth][filters], after the biases of all. Whatever is padding is zero.
class Panels {
 public:
  Panels(const Machine& machine, int filters, Stride depth);

  int count() const { return ceil_div(blocks_, panel_vectors_); }
  int first_block(int panel) const { return panel * panel_vectors_; }
  int vectors(int panel) const { return lesser(panel_vectors_, blocks_ - first_block(panel)); }
  std::size_t bytes() const { return blocks_ * lanes_ * (depth_ + 1) * sizeof(float); }

  const float* bias(Address stored, int panel) const { return stored.as<float>() + first_block(panel) * lanes_; }
  /// The panel's weights from position `depth` on.
  float* weights(Address stored, int panel, Stride depth = 0) const {
    return stored.as<float>() + (blocks_ + first_block(panel) * depth_ + depth * vectors(panel)) * lanes_;
  }

  /// `position(filter, channel, tap)` says where along the depth each of the node's weights belongs. The channel is
  /// counted within the filter's group.
  template <class Position>
  void pack(const Graph& graph, const Node& node, Address stored, const Position& position) const {
    const auto& op = std::get<ops::Convolution>(node.op);
    const int taps = op.size.width * op.size.height;
    const int channels = static_cast<int>(graph.parameters[node.parameters[0]].columns) / taps;
    for_each_filter(graph, node, stored, [&](int filter, const float* values, float* first, Stride stride) {
      for (int channel = 0; channel < channels; ++channel) {
        for (int tap = 0; tap < taps; ++tap) first[position(filter, channel, tap) * stride] = flush_tiny(*values++);
      }
    });
  }

 private:
  void for_each_filter(const Graph& graph, const Node& node, Address stored,
                       FunctionRef<void(int filter, const float* values, float* first, Stride stride)> place) const;

  int lanes_;
  int panel_vectors_;
  int blocks_;
  Stride depth_;
};

}  // namespace nightglass::cpu
