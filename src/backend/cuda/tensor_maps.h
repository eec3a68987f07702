#pragma once

#include <cuda.h>

#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/convolution.h"

// A convolution's 16-bit operands, as Hopper's copy engine is told of them. It copies bf16 as it does fp16.
namespace nightglass::cuda {

/// Whether the engine can gather its windows, from an input of this shape.
bool suits_hopper(const ops::Convolution& op, const Shape& input);

/// How much of a pixel one copy takes.
int hopper_run_bytes(const ConvolutionJob& job);

CUtensorMap map_windows(const Gpu& gpu, const ConvolutionJob& job, int tile_rows);
CUtensorMap map_weights(const Gpu& gpu, const ConvolutionJob& job, int tile_columns);

}  // namespace nightglass::cuda
