#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace nightglass::passes {

/// A tensor is a range of the channels of its `storage`, which is most often the tensor itself.
struct Placement {
  TensorId storage = 0;
  int first_channel = 0;
  /// Its writer also owns the rest of its last block of channels, and must fill it.
  bool fills_block = true;

  bool operator==(const Placement&) const = default;
};

/// Removes Concat and Slice nodes. A part is computed straight into its concatenation, and a slice is read where it
/// lies, if they begin on a multiple of `block` channels; what cannot is copied. Returns a placement for each tensor.
std::vector<Placement> place_tensors(Graph& graph, int block);

/// For each node, how many nodes from it on form a chain: each but the last has one input, and an output that only the
/// next one reads, as its first input. So a kernel that does several of them need not store what lies between.
std::vector<std::size_t> chain_lengths(const Graph& graph, std::span<const Placement> placements);

}  // namespace nightglass::passes
