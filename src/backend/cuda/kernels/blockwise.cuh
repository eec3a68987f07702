#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/layers.h"

// A kernel with a thread for each block of channels of the output, whose value is `compute(job, column, y, x)`.
namespace nightglass::cuda {

inline constexpr int kLayerThreads = 256;

template <class Op>
struct LayerJob : LayerTensors {
  Op op;
  Divisor blocks;  ///< Of a pixel of the output.
  Divisor width;   ///< Of the output.
};

template <class Op>
LayerJob<Op> job_for(const Op& op, const LayerTensors& tensors) {
  const Shape& shape = tensors.output.shape;
  return {tensors, op, Divisor(ceil_div(shape.channels, kBlock)), Divisor(shape.width)};
}

/// Reads one block of channels anywhere in one image.
template <class T>
struct Column {
  int image;
  int channel;

  NG_DEVICE Block operator()(const View& tensor, int y, int x) const {
    return load(tensor.at<const T>(image, y * tensor.shape.width + x, channel));
  }
};

template <class T, class Op>
__global__ void __launch_bounds__(kLayerThreads) layer_kernel(NG_JOB LayerJob<Op> job) {
  const GroupScope scope(job.role);
  const auto [pixel, block] = job.blocks.divide(index_in_grid());
  const auto [y, x] = job.width.divide(pixel);
  if (y >= job.output.shape.height) return;
  const Column<T> read{static_cast<int>(blockIdx.y), block * kBlock};
  write<T>(job.output, read.image, pixel, read.channel, compute(job, read, y, x));
}

inline int output_blocks(const LayerTensors& tensors) {
  return static_cast<int>(pixels(tensors.output.shape)) * ceil_div(tensors.output.shape.channels, kBlock);
}

template <class T, class Op>
void launch_blocks(const Stream& stream, const Op& op, const LayerTensors& tensors) {
  const Grid grid{.blocks = dim3(ceil_div(output_blocks(tensors), kLayerThreads), tensors.batch),
                  .threads = kLayerThreads};
  stream.launch(layer_kernel<T, Op>, grid, job_for(op, tensors));
}

}  // namespace nightglass::cuda
