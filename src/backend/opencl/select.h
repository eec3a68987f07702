#pragma once

#include <memory>

#include "backend/opencl/accelerator.h"

namespace nightglass::opencl {

/// Whether the tiled kernels can gather this convolution's input.
bool suits_gemm(const ops::Convolution& op, const Layout& input);

/// For a convolution or its weight gradient. Null for other steps, and for those that the tiled kernels do not suit.
std::unique_ptr<Kernel> select_gemm(const Accelerator& accelerator, const Step& step, bool lean);

/// For any step, but for a convolution with pooling.
std::unique_ptr<Kernel> select_step(const Accelerator& accelerator, const Graph& graph, const Step& step);

std::unique_ptr<NmsRunner> make_nms_runner(const Accelerator& accelerator);

}  // namespace nightglass::opencl
