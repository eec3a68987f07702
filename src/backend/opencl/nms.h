#pragma once

#include <memory>

#include "backend/opencl/accelerator.h"

namespace nightglass::opencl {

std::unique_ptr<NmsRunner> make_nms_runner(const Accelerator& accelerator);

}  // namespace nightglass::opencl
