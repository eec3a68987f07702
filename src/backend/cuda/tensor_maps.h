#pragma once

#include <cuda.h>

#include "backend/cuda/kernels/hopper.h"

// How Hopper's copy engine (TMA) sees a convolution's operands. It is told of bytes, whatever their type.
namespace nightglass::cuda {

/// Whether the engine can walk over the windows, in an input of this shape.
bool can_gather(const ops::Convolution& op, const Shape& input);

/// For copies of a box of pixels, with `run_bytes` of each.
CUtensorMap map_pixels(const Gpu& gpu, const View& tensor, ElementType type, int batch, int run_bytes, Size box);
/// The same for copies of one tap of so many consecutive windows.
CUtensorMap map_taps(const Gpu& gpu, const View& input, ElementType type, int batch, int run_bytes,
                     const ops::Convolution& op, int windows);

/// Whether the engine can gather the windows, and the kernel has the epilogue. The groups of `op` have whole blocks, if
/// there are several.
bool suits_hopper(const ops::Convolution& op, const Shape& input, ElementType type);

/// Whether it can gather them as patches too.
bool suits_patches(const ops::Convolution& op, const Shape& input, ElementType type);

/// And as spans.
bool suits_spans(const HopperConvolution& job);

CUtensorMap map_input(const Gpu& gpu, const HopperConvolution& job, const HopperTiling& tiling);

/// For squares of an input in thin blocks, whose width is even. The first column of each must be even too.
CUtensorMap map_thin_input(const Gpu& gpu, const View& input, int batch, Size square);

/// It deals out the filters of each panel so that a thread's sums are those of eight consecutive ones. It reads the
/// last panel whole, so memory must follow the weights.
CUtensorMap map_weights(const Gpu& gpu, const HopperConvolution& job, int tile_columns);

}  // namespace nightglass::cuda
