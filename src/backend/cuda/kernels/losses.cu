#include "ops/losses.h"

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/generic.h"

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

/// Inlining this changes which multiply-add nvcc fuses in a box's x, and so the weights that a seed reaches.
__device__ __noinline__ void begin_slot(const ops::YoloLoss& op, const ops::Operands<Reader>& in, int slot) {
  ops::begin_slot(op, in, slot);
}

template <class Op>
__global__ void __launch_bounds__(kThreads) loss_kernel(NG_JOB GenericJob<Op> job) {
  begin_kernel();
  const auto image = static_cast<int>(blockIdx.x);
  float* delta = static_cast<float*>(job.output.data) + image * job.output.layout.image_stride;
  const auto in = job.with_parameters(ops::Operands<Reader>{.input = {&job.input, image}, .delta = delta});
  const int slots = ops::loss_slots(job.op, in.input.shape());
  for (int slot = thread_index(); slot < slots; slot += kThreads) begin_slot(job.op, in, slot);
  __syncthreads();
  ops::LossSums sums;
  ops::apply_truths(job.op, in, {thread_index(), kThreads}, sums.values);
  __syncthreads();
  for (int slot = thread_index(); slot < slots; slot += kThreads) ops::finish_slot(job.op, in, slot, sums.values);
#pragma unroll
  for (int kind = 0; kind < ops::LossSums::kCount; ++kind) {
    const float total = sum_over_block(sums.values[kind]);
    if (thread_index() == 0) ops::stored_sums(in)[kind] = total;
  }
}

template <class Op>
void launch_for_images(const Stream& stream, const Op& op, const GenericTensors& tensors) {
  stream.launch(loss_kernel<Op>, {.blocks = dim3(tensors.batch), .threads = kThreads}, GenericJob<Op>{tensors, op});
}

}  // namespace

void launch_loss(const Stream& stream, const ops::YoloLoss& op, const GenericTensors& tensors) {
  launch_for_images(stream, op, tensors);
}

void launch_loss(const Stream& stream, const ops::RegionLoss& op, const GenericTensors& tensors) {
  launch_for_images(stream, op, tensors);
}

void launch_loss(const Stream& stream, const ops::ClassLoss& op, const GenericTensors& tensors) {
  launch_for_images(stream, op, tensors);
}

}  // namespace nightglass::cuda
