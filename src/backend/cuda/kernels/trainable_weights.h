#pragma once

#include "backend/cuda/kernels/convolution.h"

// From training's parameters to the order and the type that a convolution's kernel reads. Padding gets zeros.
namespace nightglass::cuda {

struct TrainableWeights {
  const float* kernel = nullptr;
  const float* bias = nullptr;
};

struct GemmPacking {
  TrainableWeights trainable;
  ops::Convolution op;
  int group_channels = 0;
  int joined_groups = 1;
  SumOrder order;
  int filter_length = 0;
  void* weights = nullptr;
  float* bias = nullptr;
};

struct DepthwisePacking {
  TrainableWeights trainable;
  ops::Convolution op;
  float* weights = nullptr;
  float* bias = nullptr;
};

void launch_packing(const Stream& stream, ElementType type, const GemmPacking& job);
void launch_packing(const Stream& stream, const DepthwisePacking& job);

}  // namespace nightglass::cuda
