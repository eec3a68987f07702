#pragma once

#include "backend/cuda/kernels/hopper.h"

// A network's first two convolutions in one kernel, for Hopper. The tensor between them is most often the largest of
// the network, and here it never leaves shared memory.
namespace nightglass::cuda {

inline constexpr int kStemChannels = 32;
inline constexpr int kStemFilters = 64;

/// Both are in fp16, and 3x3 with a padding of 1. `first` is as for `launch_first_layer`, with an even width, a stride
/// of 1 or 2, kStemChannels filters, and leaky, mish or swish. `second` has a stride of 2, and up to kStemFilters.
void launch_stem(const Stream& stream, const ConvolutionJob& first, const HopperConvolution& second);

}  // namespace nightglass::cuda
