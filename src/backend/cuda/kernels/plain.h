#pragma once

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/view.h"
#include "graph/graph.h"

namespace nightglass::cuda {

struct PlainTensors {
  int batch = 1;
  Storage input{};
  Storage other{};
  Storage output{};
  const float* parameters[4] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
};

/// Any operation in any layouts, through ops::evaluate, with a thread for each element of the output.
void launch_plain(const Stream& stream, const Operation& op, const PlainTensors& tensors);

}  // namespace nightglass::cuda
