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

/// A 3x3 depthwise convolution between 1x1 ones. Either of those is left out if it has no filters.
struct Bottleneck {
  Shape input;
  int wide = 0;
  Size stride{1, 1};
  int narrow = 0;
  bool residual = false;
  ops::Activation activation = ops::Activation::leaky;
  int batch = 1;
};

GraphWithInput bottleneck_graph(const Bottleneck& block);

}  // namespace nightglass::test
