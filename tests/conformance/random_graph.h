#pragma once

#include "graph/graph.h"
#include "nightglass/tensor.h"

namespace nightglass::test {

struct GraphWithInput {
  Graph graph;
  Tensor input;
};

/// A small network of the common operations, with awkward sizes and channel counts, and values that stay near 1.
GraphWithInput random_graph(unsigned seed);

/// One convolution, after another that gives it `input` in the inner layout of the device.
GraphWithInput lone_convolution(Shape input, const ops::Convolution& op, ops::Activation activation, int batch);

}  // namespace nightglass::test
