#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/gpu.h"

// The kernels for a step. Those that return null cannot take it.
namespace nightglass::cuda {

/// An implicit GEMM, for all convolutions but those with very small groups.
std::unique_ptr<Kernel> select_gemm(const Step& step, const Capabilities& gpu, bool lean);

/// Depthwise convolution, pooling, the element-wise layers and the network's outputs.
std::unique_ptr<Kernel> select_layer(const Step& step);

/// Batch norm both ways, and the sums over a batch that go with it.
std::unique_ptr<Kernel> select_per_channel(const Step& step, const Capabilities& gpu);

std::unique_ptr<Kernel> select_weight_gradient(const Step& step, const Capabilities& gpu);

std::unique_ptr<Kernel> select_generic(const Graph& graph, const Step& step);

/// The GPU outlives it.
std::unique_ptr<NmsRunner> make_nms_runner(const Gpu& gpu);

}  // namespace nightglass::cuda
