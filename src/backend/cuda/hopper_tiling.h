#pragma once

#include <vector>

#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/hopper.h"

namespace nightglass::cuda {

/// The tilings that fit the GPU and are worth a thought.
std::vector<HopperTiling> hopper_tilings(const HopperConvolution& job, const Capabilities& gpu);

/// The one with the least estimated time. It is a rule and not a measurement, so results repeat from run to run.
HopperTiling choose_hopper_tiling(const HopperConvolution& job, const Capabilities& gpu);

}  // namespace nightglass::cuda
