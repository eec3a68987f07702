// Convolution of each channel by itself. A thread takes one block of channels, for a run of pixels in a row.

#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/blockwise.cuh"

namespace nightglass::cuda {
namespace {

/// The windows of a run share their loads, which is less work in all but more for each thread.
constexpr int kLongRun = 4;
/// Long runs pay once there is work for so many threads of one pixel on each multiprocessor.
constexpr std::int64_t kBusyThreads = 1024;

/// With a `kSize` other than 0 the window is that square, and all of its loads are in flight together. A run of more
/// than one pixel has no dilation, and the stride `kStride`.
template <class T, int kSize, int kRun, int kStride>
__global__ void __launch_bounds__(kLayerThreads) depthwise_kernel(NG_JOB LayerJob<ops::Convolution> job) {
  const GroupScope scope(job.role);
  const auto [run, block] = job.blocks.divide(index_in_grid());
  const auto [y, across] = job.width.divide(run);
  if (y >= job.output.shape.height) return;
  const ops::Convolution& op = job.op;
  const Column<T> read{static_cast<int>(blockIdx.y), block * kBlock};
  const Size window = kSize == 0 ? op.size : Size{kSize, kSize};
  const int x = across * kRun;

  Block sums[kRun];
#pragma unroll
  for (Block& sum : sums) sum = load(job.bias + read.channel);
#pragma unroll(kSize == 0 || kRun > 1 ? 1 : kSize)
  for (int i = 0; i < window.height; ++i) {
#pragma unroll(kSize == 0 ? 1 : kSize + (kRun - 1) * kStride)
    for (int j = 0; j < window.width + (kRun - 1) * kStride; ++j) {
      const int row = y * op.stride.height - op.padding + i * op.dilation;
      const int column = x * op.stride.width - op.padding + j * op.dilation;
      // Reading the nearest pixel and dropping it needs no branch.
      const int near_row = min(max(row, 0), job.input.shape.height - 1);
      const int near_column = min(max(column, 0), job.input.shape.width - 1);
      const Block value = read(job.input, near_row, near_column);
      const bool inside = row == near_row && column == near_column;
#pragma unroll
      for (int pixel = 0; pixel < kRun; ++pixel) {
        const int tap = j - pixel * kStride;
        if (tap < 0 || tap >= window.width) continue;
        const Block weight = load(job.weights + (i * window.width + tap) * job.blocks.value() * kBlock + read.channel);
        Block& sum = sums[pixel];
        sum = Block::of([&](int k) { return inside ? fmaf(value[k], weight[k], sum[k]) : sum[k]; });
      }
    }
  }

  const int width = job.output.shape.width;
  activate<T>(op.epilogue.activation, sums);
  if (op.epilogue.residual) {
#pragma unroll
    for (int pixel = 0; pixel < kRun; ++pixel)
      sums[pixel] = sums[pixel] + read(job.other, y, min(x + pixel, width - 1));
    activate<T>(op.epilogue.after_residual, sums);
  }
#pragma unroll
  for (int pixel = 0; pixel < kRun; ++pixel) {
    if (pixel == 0 || x + pixel < width)
      write<T>(job.output, read.image, y * width + x + pixel, read.channel, sums[pixel]);
  }
}

template <int kSize, int kRun = 1, int kStride = 0>
void launch_runs(const Stream& stream, const ops::Convolution& op, const LayerTensors& tensors) {
  LayerJob job = job_for(op, tensors);
  job.width = Divisor(ceil_div(tensors.output.shape.width, kRun));
  const int threads = tensors.output.shape.height * job.width.value() * job.blocks.value();
  const Grid grid{.blocks = dim3(ceil_div(threads, kLayerThreads), tensors.batch), .threads = kLayerThreads};
  with_element_type(tensors.type, [&](auto element) {
    stream.launch(depthwise_kernel<decltype(element), kSize, kRun, kStride>, grid, job);
  });
}

template <int kSize>
void launch_square(const Stream& stream, const ops::Convolution& op, const LayerTensors& tensors) {
  const std::int64_t blocks = std::int64_t{output_blocks(tensors)} * tensors.batch;
  const bool fills_gpu = blocks >= kBusyThreads * stream.gpu().capabilities().multiprocessors;
  if (fills_gpu && op.dilation == 1 && op.stride.width == 1)
    return launch_runs<kSize, kLongRun, 1>(stream, op, tensors);
  if (fills_gpu && op.dilation == 1 && op.stride.width == 2)
    return launch_runs<kSize, kLongRun, 2>(stream, op, tensors);
  launch_runs<kSize>(stream, op, tensors);
}

}  // namespace

void launch_layer(const Stream& stream, const ops::Convolution& op, const LayerTensors& tensors) {
  if (op.size == Size{3, 3}) return launch_square<3>(stream, op, tensors);
  if (op.size == Size{5, 5}) return launch_square<5>(stream, op, tensors);
  launch_runs<0>(stream, op, tensors);
}

}  // namespace nightglass::cuda
