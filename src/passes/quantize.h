#pragma once

#include "graph/graph.h"

namespace nightglass::passes {

/// Makes a convolution of the graph multiply in int8. It must have no groups, and its weights must be folded.
void quantize_convolution(Graph& graph, Node& node, ops::Quantization input);

}  // namespace nightglass::passes
