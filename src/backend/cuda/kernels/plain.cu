#include "backend/cuda/kernels/plain.h"

#include <variant>

#include "backend/cuda/kernels/common.cuh"
#include "ops/evaluate.h"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = 128;

template <class Op>
struct PlainJob : PlainTensors {
  Op op;
};

template <class Op>
__global__ void __launch_bounds__(kThreads) plain_kernel(NG_JOB PlainJob<Op> job) {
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
  ops::Operands<Reader> operands{{&job.input, image},
                                 {&job.other, image},
                                 layout.shape,
                                 {job.parameters[0], job.parameters[1], job.parameters[2], job.parameters[3]}};
  const float value = channel < layout.shape.channels ? ops::evaluate(job.op, operands, channel, y, x) : 0;
  write(job.output, image, channel, y, x, value);
}

template <class Op>
void launch_operation(const Stream& stream, const Op& op, const PlainTensors& tensors) {
  if constexpr (ops::Evaluable<Op>) {
    const Layout& layout = tensors.output.layout;
    const auto count = static_cast<int>((layout.shape.channels + layout.padding) * pixels(layout.shape));
    stream.launch(plain_kernel<Op>, {.blocks = dim3(ceil_div(count, kThreads), tensors.batch), .threads = kThreads},
                  PlainJob<Op>{tensors, op});
  } else {
    throw DeviceError("a " + operation_name(op) + " reached the CUDA back end, though placement removes them all");
  }
}

}  // namespace

void launch_plain(const Stream& stream, const Operation& op, const PlainTensors& tensors) {
  std::visit([&](const auto& chosen) { launch_operation(stream, chosen, tensors); }, op);
}

}  // namespace nightglass::cuda
