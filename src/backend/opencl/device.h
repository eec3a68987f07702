#pragma once

#include <memory>

#include "backend/opencl/accelerator.h"
#include "backend/registry.h"

namespace nightglass::opencl {

/// As `open`, on an accelerator of the caller's. Tests make one with other traits than the device reports.
std::shared_ptr<const Device> open_on(std::shared_ptr<const Accelerator> accelerator, const DeviceOptions& options);

}  // namespace nightglass::opencl
