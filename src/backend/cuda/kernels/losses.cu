#include "ops/losses.h"

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/generic.h"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kSlotThreads = 128;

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
NG_DEVICE ops::Operands<Reader> operands_of(const GenericJob<Op>& job, int image) {
  float* delta = static_cast<float*>(job.output.data) + image * job.output.layout.image_stride;
  return job.with_parameters(ops::Operands<Reader>{.input = {&job.input, image}, .delta = delta});
}

/// The first phase, in which every slot meets every truth, has a thread for each slot.
template <class Op>
__global__ void __launch_bounds__(kSlotThreads) slots_kernel(NG_JOB GenericJob<Op> job) {
  begin_kernel();
  const auto in = operands_of(job, static_cast<int>(blockIdx.y));
  if (index_in_grid() < ops::loss_slots(job.op, in.input.shape())) ops::begin_slot(job.op, in, index_in_grid());
}

template <class Op>
__global__ void __launch_bounds__(kThreads) loss_kernel(NG_JOB GenericJob<Op> job) {
  begin_kernel();
  const auto in = operands_of(job, static_cast<int>(blockIdx.x));
  const int slots = ops::loss_slots(job.op, in.input.shape());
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
  const GenericJob<Op> job{tensors, op};
  if constexpr (!std::is_same_v<Op, ops::ClassLoss>) {
    const int blocks = ceil_div(ops::loss_slots(op, tensors.input.layout.shape), kSlotThreads);
    stream.launch(slots_kernel<Op>, {.blocks = dim3(blocks, tensors.batch), .threads = kSlotThreads}, job);
  }
  stream.launch(loss_kernel<Op>, {.blocks = dim3(tensors.batch), .threads = kThreads}, job);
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
