#pragma once

#include <cstddef>

#include "backend/cuda/handles.h"
#include "ops/nms.h"

// The kernels of combined NMS. All counts stay on the GPU, and all that the host tells them is in their arguments.
namespace nightglass::cuda {

/// It depends on the shapes and limits alone.
std::size_t nms_workspace_bytes(const ops::NmsJob& job);

/// `workspace` may hold anything.
void launch_nms(const Stream& stream, const ops::NmsJob& job, void* workspace);

}  // namespace nightglass::cuda
