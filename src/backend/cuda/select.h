#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/layers.h"

// The kernels for a step. Those that return null cannot take it.
namespace nightglass::cuda {

/// An implicit GEMM, for all convolutions but those with very small groups.
std::unique_ptr<Kernel> select_gemm(const Step& step, const Capabilities& gpu, bool lean);

/// Those of them that Hopper's own kernel can do.
std::unique_ptr<Kernel> select_hopper(const Step& step, const Capabilities& gpu);

/// Whether that kernel gains by pooling the convolution's results itself.
bool pools_well_on_hopper(const ops::Convolution& op, const Shape& input, ElementType type);

/// That kernel for a convolution and the upsampling of its output.
std::unique_ptr<Kernel> fuse_upsampling(const Step& first, const Step& second, const Capabilities& gpu);

/// That kernel for two convolutions of one input, or for a convolution whose output is also pooled.
std::unique_ptr<Kernel> merge_on_hopper(const Step& first, const Step& second, const Capabilities& gpu);

/// One kernel for a network's first two convolutions.
std::unique_ptr<Kernel> fuse_stem(const Step& first, const Step& second, const Capabilities& gpu);

/// That kernel for a trainable convolution and the statistics of its output, or the interleaving of its phases.
std::unique_ptr<Kernel> fuse_training_pair(const Step& first, const Step& second, const Capabilities& gpu);

/// Depthwise convolution, pooling, the element-wise layers and the network's outputs.
std::unique_ptr<Kernel> select_layer(const Step& step);
/// What those kernels are launched with.
LayerTensors layer_tensors(const Arguments& arguments);

/// Batch norm both ways, and the sums over a batch that go with it.
std::unique_ptr<Kernel> select_per_channel(const Step& step, const Capabilities& gpu);

std::unique_ptr<Kernel> select_weight_gradient(const Step& step, const Capabilities& gpu);

/// The optimiser's step, which the queue gathers.
std::unique_ptr<Kernel> select_update(const Step& step);

/// See Device::fuse_trainable.
std::unique_ptr<Kernel> select_trainable_pair(const Step& first, const Step& second, const Capabilities& gpu);

std::unique_ptr<Kernel> select_generic(const Graph& graph, const Step& step);

/// The GPU outlives it.
std::unique_ptr<NmsRunner> make_nms_runner(const Gpu& gpu);

}  // namespace nightglass::cuda
