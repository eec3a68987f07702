#include "ops/losses.h"

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/plain.h"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = 512;

/// The same sum in every thread.
NG_DEVICE float sum_over_block(float value) {
  __shared__ float of_warps[kThreads / kWarp];
  const int lane = thread_index() % kWarp;
  value = sum_over_warp(value);
  __syncthreads();
  if (lane == 0) of_warps[thread_index() / kWarp] = value;
  __syncthreads();
  return sum_over_warp(lane < kThreads / kWarp ? of_warps[lane] : 0);
}

template <class Op>
__global__ void __launch_bounds__(kThreads) loss_kernel(NG_JOB PlainJob<Op> job) {
  begin_kernel();
  const auto image = static_cast<int>(blockIdx.x);
  float* delta = static_cast<float*>(job.output.data) + image * job.output.layout.image_stride;
  const auto operands = job.with_parameters(ops::LossOperands<Reader>{{&job.input, image}, delta});
  auto loss = ops::image_loss(job.op, operands);
  for (int slot = thread_index(); slot < loss.slots(); slot += kThreads) loss.begin(slot);
  __syncthreads();
  ops::LossSums sums;
  loss.apply_truths({thread_index(), kThreads}, sums);
  __syncthreads();
  for (int slot = thread_index(); slot < loss.slots(); slot += kThreads) loss.finish(slot, sums);
#pragma unroll
  for (int kind = 0; kind < ops::LossSums::kCount; ++kind) {
    const float total = sum_over_block(sums[kind]);
    if (thread_index() == 0) loss.stored_sums()[kind] = total;
  }
}

template <class Op>
void launch_for_images(const Stream& stream, const Op& op, const PlainTensors& tensors) {
  stream.launch(loss_kernel<Op>, {.blocks = dim3(tensors.batch), .threads = kThreads}, PlainJob<Op>{tensors, op});
}

}  // namespace

void launch_loss(const Stream& stream, const ops::YoloLoss& op, const PlainTensors& tensors) {
  launch_for_images(stream, op, tensors);
}

void launch_loss(const Stream& stream, const ops::RegionLoss& op, const PlainTensors& tensors) {
  launch_for_images(stream, op, tensors);
}

void launch_loss(const Stream& stream, const ops::ClassLoss& op, const PlainTensors& tensors) {
  launch_for_images(stream, op, tensors);
}

}  // namespace nightglass::cuda
