#pragma once

#include <span>

#include "backend/cuda/kernels/convolution.h"

// From training's parameters to the order and the type that a convolution's kernel reads. Padding gets zeros.
namespace nightglass::cuda {

struct TrainableWeights {
  const float* kernel = nullptr;
  const float* bias = nullptr;
};

/// For a GEMM, each filter's weights follow `order`. A depthwise convolution has no `chunk_channels`, and floats by
/// [tap][channel].
struct Packing {
  TrainableWeights trainable;
  ops::Convolution op;
  void* weights = nullptr;
  float* bias = nullptr;
  ElementType type = ElementType::float32;
  int chunk_channels = 0;
  int group_channels = 1;
  int joined_groups = 1;
  SumOrder order{};
  int filter_length = 0;
};

/// Later kernels may read the weights before their `await_inputs`.
void launch_packings(const Stream& stream, std::span<const Packing> packings);

}  // namespace nightglass::cuda
