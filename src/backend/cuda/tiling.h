#pragma once

#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/convolution.h"
#include "backend/cuda/kernels/weight_gradient.h"

namespace nightglass::cuda {

/// A convolution as a GEMM for each group.
struct Gemm {
  ElementType type = ElementType::float16;
  int rows = 1;
  int columns = 1;
  int groups = 1;
  int steps = 1;
};

/// The tiling with the least estimated time. It is a rule and not a measurement, so results repeat from run to run.
Tiling choose_tiling(const Gemm& gemm, const Capabilities& gpu, bool may_split);

/// Sets the tile's stages, and returns how many of its blocks a multiprocessor then holds.
int choose_stages(GradientTile& tile, ElementType type, const Capabilities& gpu);

}  // namespace nightglass::cuda
