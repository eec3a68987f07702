#pragma once

#include "backend/communicator.h"
#include "backend/cuda/gpu.h"

namespace nightglass::cuda {

// These load NCCL, and throw DeviceError if it is absent or too old.

/// "NCCL 2.28.9". It needs no GPU.
std::string communicator_name();
std::unique_ptr<Communicator> make_communicator(const Gpu& gpu);

}  // namespace nightglass::cuda
