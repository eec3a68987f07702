#pragma once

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

}  // namespace nightglass::passes
