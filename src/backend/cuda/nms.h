#pragma once

#include <memory>

#include "backend/cuda/gpu.h"
#include "backend/nms.h"

namespace nightglass::cuda {

/// The GPU outlives it.
std::unique_ptr<NmsRunner> make_nms_runner(const Gpu& gpu);

}  // namespace nightglass::cuda
