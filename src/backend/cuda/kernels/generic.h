#pragma once

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/view.h"
#include "graph/graph.h"

namespace nightglass::cuda {

struct GenericTensors {
  int batch = 1;
  Storage input{};
  Storage other{};
  Storage output{};
  float* parameters[ops::kMostParameters] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host

  template <class Operands>
  NG_PORTABLE Operands with_parameters(Operands operands) const {
    for (int i = 0; i < ops::kMostParameters; ++i) operands.parameters[i] = parameters[i];
    return operands;
  }
};

template <class Op>
struct GenericJob : GenericTensors {
  Op op;
};

/// Any operation in any layouts, through its definition in src/ops, with a thread for each element or item.
void launch_generic(const Stream& stream, const Operation& op, const GenericTensors& tensors);

/// Their sums have a thread block for each image.
void launch_loss(const Stream& stream, const ops::YoloLoss& op, const GenericTensors& tensors);
void launch_loss(const Stream& stream, const ops::RegionLoss& op, const GenericTensors& tensors);
void launch_loss(const Stream& stream, const ops::ClassLoss& op, const GenericTensors& tensors);

}  // namespace nightglass::cuda
