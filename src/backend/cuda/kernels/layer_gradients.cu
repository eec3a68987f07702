#include <cfloat>

#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/blockwise.cuh"
#include "ops/derivatives.h"

namespace nightglass::cuda {

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Gradient<ops::Activate>>& job, const Column<T>& read, int y, int x) {
  const Block delta = read(job.input, y, x);
  Block slopes[] = {read(job.other, y, x)};
  find_slopes<T>(job.op.op.activation, slopes);
  return delta * slopes[0];
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Dropout>& job, const Column<T>& read, int y, int x) {
  const ops::DropoutMask mask = ops::dropout_mask(job.op, job.weights, read.image);
  return read(job.input, y, x) * Block::of([&](int i) {
           return ops::dropout_factor(mask, ops::flat_index(job.output.shape, read.channel + i, y, x));
         });
}

/// The part of a pooling window that lies inside the image. Its places are counted along the rows.
struct PoolWindow {
  ops::Span rows;
  ops::Span columns;

  NG_DEVICE PoolWindow(const ops::Pool& op, const Shape& image, int y, int x)
      : rows(ops::pool_span(op, y, op.stride.height, image.height)),
        columns(ops::pool_span(op, x, op.stride.width, image.width)) {}

  NG_DEVICE float place(int y, int x) const {
    return static_cast<float>((y - rows.begin) * (columns.end - columns.begin) + x - columns.begin);
  }
  NG_DEVICE float places() const { return place(rows.end, columns.begin); }

  /// The place of each channel's first largest value.
  template <class T>
  NG_DEVICE Block winners(const View& tensor, const Column<T>& read) const {
    Block largest = Block::all(-FLT_MAX);
    Block found{};
    for (int y = rows.begin; y < rows.end; ++y) {
#pragma unroll 2
      for (int x = columns.begin; x < columns.end; ++x) {
        const Block value = read(tensor, y, x);
        found = Block::of([&](int i) { return value[i] > largest[i] ? place(y, x) : found[i]; });
        largest = maximum(largest, value);
      }
    }
    return found;
  }
};

struct PoolWinners : ops::Pool {};

template <class T>
NG_DEVICE Block compute(const LayerJob<PoolWinners>& job, const Column<T>& read, int y, int x) {
  return PoolWindow(job.op, job.input.shape, y, x).winners(job.input, read);
}

struct PoolGradient : ops::Pool {
  View winners;  ///< Without data if they are to be found anew.
};

template <class T>
NG_DEVICE Block compute(const LayerJob<PoolGradient>& job, const Column<T>& read, int y, int x) {
  const PoolGradient& op = job.op;
  const ops::Span down = ops::windows_over(y, op.padding / 2, op.size, op.stride.height, job.input.shape.height);
  const ops::Span across = ops::windows_over(x, op.padding / 2, op.size, op.stride.width, job.input.shape.width);
  Block sum{};
  for (int i = down.begin; i < down.end; ++i) {
    for (int j = across.begin; j < across.end; ++j) {
      const PoolWindow window(op, job.output.shape, i, j);
      const Block delta = read(job.input, i, j);
      if (op.kind == ops::Pool::Kind::average) {
        sum = sum + delta * Block::all(1 / window.places());
        continue;
      }
      const Block winners = op.winners.data != nullptr ? read(op.winners, i, j) : window.winners(job.other, read);
      sum = sum + Block::of([&](int k) { return winners[k] == window.place(y, x) ? delta[k] : 0; });
    }
  }
  return sum;
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Embed>& job, const Column<T>& read, int y, int x) {
  const ops::Embed& op = job.op;
  const Shape& from = job.input.shape;
  const Column<T> source{read.image, ops::position_at(read.channel - op.first_channel, 1, from.channels)};
  const int row = ops::position_at(y - op.top, op.stride.height, from.height);
  const int column = ops::position_at(x - op.left, op.stride.width, from.width);
  if (source.channel < 0 || row < 0 || column < 0) return {};
  return trimmed(Block::all(op.scale) * source(job.input, row, column), from.channels - source.channel);
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Interleave>& job, const Column<T>& read, int y, int x) {
  const ops::Interleave& op = job.op;
  const int row = (y + op.offset) / op.stride;
  const int column = (x + op.offset) / op.stride;
  if (row >= job.input.shape.height || column >= job.input.shape.width) return {};
  const int phase = (y + op.offset) % op.stride * op.stride + (x + op.offset) % op.stride;
  return Column<T>{read.image, phase * op.shape.channels + read.channel}(job.input, row, column);
}

namespace {

template <class T>
NG_DEVICE void add_and_write(const LayerTensors& job, const Column<T>& read, int y, int x, const Block& block) {
  write<T>(job.output, read.image, y * job.output.shape.width + x, read.channel,
           job.addend.data != nullptr ? block + read(job.addend, y, x) : block);
}

template <class T, class Op>
NG_DEVICE void write_place(const LayerJob<Op>& job, const Column<T>& read, int y, int x) {
  if (y < job.output.shape.height) add_and_write(job, read, y, x, compute(job, read, y, x));
}

/// The gradient of the usual pool, the maximum of each 2x2 block. A place is such a block, which is thus read once.
struct HalvingGradient {};

template <class T>
NG_DEVICE void write_place(const LayerJob<HalvingGradient>& job, const Column<T>& read, int y, int x) {
  const Shape& shape = job.output.shape;
  if (2 * y >= shape.height) return;
  const auto exists = [&](int i) { return 2 * y + i / 2 < shape.height && 2 * x + i % 2 < shape.width; };
  Block values[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    values[i] = exists(i) ? read(job.other, 2 * y + i / 2, 2 * x + i % 2) : Block::all(-FLT_MAX);
  const Block largest = maximum(maximum(values[0], values[1]), maximum(values[2], values[3]));
  Block left = ops::contains(job.input.shape, y, x) ? read(job.input, y, x) : Block{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Block won = Block::of([&](int k) { return values[i][k] == largest[k] ? left[k] : 0; });
    left = Block::of([&](int k) { return values[i][k] == largest[k] ? 0 : left[k]; });
    if (exists(i)) add_and_write(job, read, 2 * y + i / 2, 2 * x + i % 2, won);
  }
}

template <class T, class Op>
__global__ void __launch_bounds__(kLayerThreads) training_layer_kernel(NG_JOB LayerJob<Op> job) {
  begin_kernel();
  const auto [place, block] = job.blocks.divide(index_in_grid());
  const auto [y, x] = job.width.divide(place);
  write_place(job, Column<T>{static_cast<int>(blockIdx.y), block * kBlock}, y, x);
}

/// A thread has a block of channels of a place, which is `side` pixels square.
template <class Op>
void launch_backwards(const Stream& stream, const Op& op, const LayerTensors& tensors, int side = 1) {
  LayerJob<Op> job = job_for(op, tensors);
  job.width = Divisor(ceil_div(tensors.output.shape.width, side));
  const int threads = ceil_div(tensors.output.shape.height, side) * job.width.value() * job.blocks.value();
  const Grid grid{.blocks = dim3(ceil_div(threads, kLayerThreads), tensors.batch), .threads = kLayerThreads};
  with_training_type(tensors.type,
                     [&](auto element) { stream.launch(training_layer_kernel<decltype(element), Op>, grid, job); });
}

}  // namespace

void launch_layer(const Stream& stream, const ops::Dropout& op, const LayerTensors& tensors) {
  launch_backwards(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Gradient<ops::Activate>& op, const LayerTensors& tensors) {
  launch_backwards(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Gradient<ops::Pool>& op, const LayerTensors& tensors) {
  if (op.op.kind == ops::Pool::Kind::max && op.op.size == 2 && op.op.stride == Size{2, 2} && op.op.padding < 2)
    return launch_backwards(stream, HalvingGradient{}, tensors, 2);
  View winners;
  if (keeps_winners(op.op)) {
    const Shape& shape = tensors.input.shape;
    const int channels = round_up(shape.channels, kBlock);
    winners = {tensors.scratch, shape, channels * pixels(shape), channels};
    launch_backwards(stream, PoolWinners{op.op}, {tensors.type, tensors.batch, tensors.other, {}, winners});
  }
  launch_backwards(stream, PoolGradient{op.op, winners}, tensors);
}

void launch_layer(const Stream& stream, const ops::Embed& op, const LayerTensors& tensors) {
  launch_backwards(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Interleave& op, const LayerTensors& tensors) {
  launch_backwards(stream, op, tensors);
}

}  // namespace nightglass::cuda
