#pragma once

#include <span>
#include <vector>

#include "graph/calibration.h"
#include "graph/graph.h"
#include "quantize/ranges.h"

namespace nightglass::calibration {

/// For each input channel of a convolution without groups, its mean share of a filter's squared weights.
std::vector<float> channel_weights(const Graph& graph, const Node& node);

/// Cross-layer equalisation. All channels of a tensor share one range, and all weights of a filter share another, so a
/// channel that is small in either gets few levels. A factor can move from a channel to the weights that read it, if
/// the convolution that writes it can take the inverse. That holds through leaky and relu, but not through mish or
/// swish.
///
/// It sets the calibration's factors. The graph's epilogues are fused, and `ranges` are in the calibration's order.
void equalize(const Graph& graph, std::span<const ChannelRanges> ranges, Calibration& calibration);

}  // namespace nightglass::calibration
