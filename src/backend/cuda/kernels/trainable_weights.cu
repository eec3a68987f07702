#include "backend/cuda/kernels/trainable_weights.h"

#include "backend/cuda/kernels/common.cuh"
#include "ops/operands.h"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = 256;

/// A thread block has one filter.
template <class T>
__global__ void __launch_bounds__(kThreads) gemm_packing_kernel(NG_JOB GemmPacking job) {
  constexpr int kChunk = kChunkBytes / sizeof(T);
  const auto filter = static_cast<int>(blockIdx.x);
  const bool exists = filter < job.op.filters;
  const ops::FilterWeights place = ops::filter_weights(job.op, job.group_channels, filter);
  const int first_channel = filter / (job.op.filters / job.op.groups) % job.joined_groups * job.group_channels;
  T* packed = static_cast<T*>(job.weights) + std::int64_t{filter} * job.filter_length;
  begin_kernel();
  if (thread_index() == 0) job.bias[filter] = exists ? job.trainable.bias[filter] : 0;
#pragma unroll 4
  for (int i = thread_index(); i < job.filter_length; i += kThreads) {
    const SumOrder::Term term = job.order.term(i / kChunk);
    const int channel = term.chunk * kChunk + i % kChunk - first_channel;
    const bool is_weight = exists && i / kChunk < job.order.chunks && channel >= 0 && channel < job.group_channels;
    packed[i] = T(
        is_weight ? job.trainable.kernel[ops::weight_index(place, channel, term.row * job.op.size.width + term.column)]
                  : 0);
  }
}

/// A thread has one channel.
__global__ void __launch_bounds__(kThreads) depthwise_packing_kernel(NG_JOB DepthwisePacking job) {
  begin_kernel();
  const int channel = index_in_grid();
  const int channels = round_up(job.op.filters, kBlock);
  if (channel >= channels) return;
  const bool exists = channel < job.op.filters;
  const ops::FilterWeights place = ops::filter_weights(job.op, 1, channel);
  job.bias[channel] = exists ? job.trainable.bias[channel] : 0;
  for (int tap = 0; tap < job.op.size.width * job.op.size.height; ++tap)
    job.weights[tap * channels + channel] = exists ? job.trainable.kernel[ops::weight_index(place, 0, tap)] : 0;
}

}  // namespace

void launch_packing(const Stream& stream, ElementType type, const GemmPacking& job) {
  const Grid grid{.blocks = dim3(round_up(job.op.filters, kBlock)), .threads = kThreads};
  with_training_type(type, [&](auto element) { stream.launch(gemm_packing_kernel<decltype(element)>, grid, job); });
}

void launch_packing(const Stream& stream, const DepthwisePacking& job) {
  stream.launch(depthwise_packing_kernel, {.blocks = dim3(ceil_div(job.op.filters, kThreads)), .threads = kThreads},
                job);
}

}  // namespace nightglass::cuda
