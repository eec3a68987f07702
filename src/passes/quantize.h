#pragma once

#include <vector>

#include "graph/calibration.h"
#include "graph/graph.h"

// From floats to int8. The devices and the export share this, so they run the same network.
namespace nightglass::passes {

/// Makes a convolution of the graph multiply in int8. It must have no groups, and its weights must be folded.
void quantize_convolution(Graph& graph, Node& node, ops::Quantization input);

/// The places of the convolutions among the nodes of a pruned graph, in a Calibration's order. Fusion keeps that order.
std::vector<std::size_t> convolution_nodes(const Graph& graph);

/// For a pruned graph whose weights are folded. Throws InputError if the calibration does not fit it.
void apply_calibration(Graph& graph, const Calibration& calibration);

/// For timing: all that can be in int8 is, with ranges that are only guessed.
Calibration made_up_calibration(Graph graph);

/// Multiplications for one image. A fused pool does not lessen them.
double convolution_products(const Graph& graph, const Node& node);

/// The share of all convolutions' multiplications that are in int8.
double int8_share(const Graph& graph);

}  // namespace nightglass::passes
