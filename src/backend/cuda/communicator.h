#pragma once

#include "backend/communicator.h"
#include "backend/cuda/gpu.h"

namespace nightglass::cuda {

/// Loads NCCL, and throws DeviceError if it is absent or too old.
std::unique_ptr<Communicator> make_communicator(const Gpu& gpu);

}  // namespace nightglass::cuda
