#pragma once

#include "backend/cuda/gpu.h"
#include "backend/registry.h"

namespace nightglass::cuda {

/// For tests: `open`, with the kernels that a card with only these capabilities would get.
std::shared_ptr<const Device> open_as(const DeviceOptions& options, const Capabilities& pretended);

}  // namespace nightglass::cuda
