#pragma once

#include <map>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "graph/graph.h"

// Backpropagation: reverse-mode automatic differentiation (autodiff), which appends the backward pass to a graph.
namespace nightglass {

struct BackwardRequest {
  /// Where the backward pass starts: tensors, each with a delta of its own. One may occur several times.
  std::vector<std::pair<TensorId, TensorId>> seeds;
  /// The parameters that learn, each with the parameter that its delta is added to.
  std::map<ParameterId, ParameterId> deltas;
  /// Whether a delta may go through a node, to its inputs and its parameters.
  FunctionRef<bool(const Node&)> passes;
};

/// Appends the backward pass of the graph's first `forward_nodes` nodes. They must have no fused epilogue, though a
/// BatchNorm may have an activation. Throws ShapeError for an operation that has no gradient.
void append_gradients(Graph& graph, std::size_t forward_nodes, const BackwardRequest& request);

}  // namespace nightglass
