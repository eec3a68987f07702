#include "backend/cuda/kernels/generic.h"

#include <cfloat>
#include <variant>

#include "backend/cuda/kernels/common.cuh"
#include "ops/derivatives.h"
#include "ops/reductions.h"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = 128;

template <class Op>
__global__ void __launch_bounds__(kThreads) generic_kernel(NG_JOB GenericJob<Op> job) {
  begin_kernel();
  const Layout& layout = job.output.layout;
  const int channels = layout.shape.channels + layout.padding;
  const auto plane = static_cast<int>(pixels(layout.shape));
  const int index = index_in_grid();
  if (index >= channels * plane) return;
  // Neighbouring threads write neighbouring elements.
  const bool planar = layout.block_shift == 0;
  const int channel = planar ? index / plane : index % channels;
  const int pixel = planar ? index % plane : index / channels;
  const int y = pixel / layout.shape.width;
  const int x = pixel % layout.shape.width;
  const auto image = static_cast<int>(blockIdx.y);
  auto operands = job.with_parameters(ops::Operands<Reader>{{&job.input, image}, {&job.other, image}, layout.shape});
  const float value = channel < layout.shape.channels ? ops::evaluate(job.op, operands, channel, y, x) : 0;
  write(job.output, image, channel, y, x, value);
}

template <class Op>
__global__ void __launch_bounds__(kThreads) item_kernel(NG_JOB GenericJob<Op> job) {
  begin_kernel();
  auto operands = job.with_parameters(ops::BatchOperands<Reader>{{&job.input, 0}, {&job.other, 0}, job.batch});
  if (index_in_grid() < job.op.count) ops::reduce(job.op, operands, index_in_grid());
}

/// A warp shares each run, where a thread for each element would go through all of it twice.
__global__ void __launch_bounds__(kWarp) softmax_kernel(NG_JOB GenericJob<ops::Softmax> job) {
  begin_kernel();
  const auto image = static_cast<int>(blockIdx.y);
  const Layout& layout = job.output.layout;
  const int count = layout.shape.channels / job.op.groups;
  const int first = static_cast<int>(blockIdx.x) * count;
  const auto logit = [&](int i) { return ops::at_flat(Reader{&job.input, image}, i) / job.op.temperature; };
  const auto reduce = [&](float result, const auto& value, const auto& combine) {
#pragma unroll 4
    for (int i = first + thread_index(); i < first + count; i += kWarp) result = combine(result, value(i));
    for (int apart = kWarp / 2; apart > 0; apart /= 2)
      result = combine(result, __shfl_xor_sync(kAllLanes, result, apart));
    return result;
  };
  const float largest = reduce(-FLT_MAX, logit, [](float a, float b) { return fmaxf(a, b); });
  const auto weight = [&](int i) { return expf(logit(i) - largest); };
  const float sum = reduce(0, weight, [](float a, float b) { return a + b; });
  const int end = first + count + (blockIdx.x + 1 == gridDim.x ? layout.padding : 0);
  for (int i = first + thread_index(); i < end; i += kWarp) {
    write(job.output, image, i, 0, 0, i < first + count ? weight(i) / sum : 0);
  }
}

template <class Op>
void launch_operation(const Stream& stream, const Op& op, const GenericTensors& tensors) {
  if constexpr (std::is_same_v<Op, ops::Softmax>) {
    const Grid grid{.blocks = dim3(op.groups, tensors.batch), .threads = kWarp};
    if (!op.tree) return stream.launch(softmax_kernel, grid, {tensors, op});
  }
  if constexpr (std::is_base_of_v<ops::Loss, Op>) {
    launch_loss(stream, op, tensors);
  } else if constexpr (std::is_base_of_v<ops::Reduction, Op>) {
    stream.launch(item_kernel<Op>, {.blocks = dim3(ceil_div(op.count, kThreads)), .threads = kThreads},
                  GenericJob<Op>{tensors, op});
  } else if constexpr (requires(ops::Operands<Reader>& operands) { ops::evaluate(op, operands, 0, 0, 0); }) {
    const Layout& layout = tensors.output.layout;
    const auto count = static_cast<int>((layout.shape.channels + layout.padding) * pixels(layout.shape));
    stream.launch(generic_kernel<Op>, {.blocks = dim3(ceil_div(count, kThreads), tensors.batch), .threads = kThreads},
                  GenericJob<Op>{tensors, op});
  } else {
    throw DeviceError("the CUDA back end has no kernel for the operation " + operation_name(op));
  }
}

}  // namespace

void launch_generic(const Stream& stream, const Operation& op, const GenericTensors& tensors) {
  std::visit([&](const auto& chosen) { launch_operation(stream, chosen, tensors); }, op);
}

}  // namespace nightglass::cuda
