#pragma once

#include <span>

#include "graph/calibration.h"
#include "graph/graph.h"
#include "nightglass/quantize.h"

namespace nightglass::calibration {

/// What every step of a calibration works with.
struct Job {
  Graph graph;  ///< With its weights folded, and its epilogues fused.
  std::span<const Image> pictures;
  int threads = 1;
  QuantizeProgress progress;
};

/// Factors, ranges and bias corrections that put every convolution without groups in int8.
Calibration calibrate(const Job& job);

}  // namespace nightglass::calibration
