#pragma once

#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/hopper.h"

namespace nightglass::cuda {

/// An estimate of the clock cycles that a tiling takes. It serves only to rank the tilings of one job.
double hopper_cycles(const HopperConvolution& job, const Capabilities& gpu, const HopperTiling& tiling);

}  // namespace nightglass::cuda
