#pragma once

#include "base/function_ref.h"
#include "graph/graph.h"

// Graph-to-graph rewrites. Each keeps what the outputs compute.
namespace nightglass::passes {

/// Drops the nodes that no output depends on.
void prune(Graph& graph);

/// Gives a bias of zeros to each convolution that has none.
void add_missing_biases(Graph& graph);

/// That, and folds batch norm into the convolution before it, and resolves binary kernels.
void fold_weights(Graph& graph);

/// Moves activations and residual sums into the operation before them.
void fuse_epilogues(Graph& graph);

/// The one fusion that has a gradient.
void fuse_batch_norm_activations(Graph& graph);

/// Moves 2x2 max pooling into the convolution before it, where `worthwhile(convolution, its input)` agrees.
void fuse_pooling(Graph& graph, FunctionRef<bool(const ops::Convolution&, TensorId)> worthwhile);

/// Pools the parts of a concatenation instead of the whole, if all but at most one come from convolutions that
/// `worthwhile` accepts. A device can then pool a part as it computes it.
void pool_before_concatenating(Graph& graph, FunctionRef<bool(const ops::Convolution&, TensorId)> worthwhile);

/// Makes each output the work of a node of its own that nothing reads. These end the graph, in the outputs' order, so
/// that detection can stop before them and they can write another layout.
void isolate_outputs(Graph& graph);

/// Calls `merge(producer, node)` wherever a node is the only use of its first input. If that returns true, the producer
/// now does the work of both, and takes the node's place and output.
void merge_into_producers(Graph& graph, FunctionRef<bool(Node&, const Node&)> merge);

}  // namespace nightglass::passes
