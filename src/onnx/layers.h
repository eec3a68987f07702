#pragma once

#include <vector>

#include "graph/graph.h"
#include "onnx/builder.h"

namespace nightglass::onnx {

/// Batch, channels, height, width.
Integers batch_of(const Shape& shape);

/// Adds the nodes of `graph`, which has been through `passes::fold_weights` and no fusion, and returns its outputs.
/// Throws InputError.
std::vector<Value> add_network(const Graph& graph, const Value& images);

}  // namespace nightglass::onnx
