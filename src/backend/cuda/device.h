#pragma once

#include "backend/cuda/gpu.h"
#include "backend/registry.h"

namespace nightglass::cuda {

/// By default detection takes fp16 for its finer steps, and training bf16, since gradients need its range.
Precision choose_precision(const std::string& id, const Capabilities& gpu, const DeviceOptions& options);

/// For tests: `open`, with the kernels that a card with only these capabilities would get.
std::shared_ptr<const Device> open_as(const DeviceOptions& options, const Capabilities& pretended);

}  // namespace nightglass::cuda
