#include <cfloat>

#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/blockwise.cuh"
#include "ops/operands.h"

namespace nightglass::cuda {

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Gradient<ops::Activate>>& job, const Column<T>& read, int y, int x) {
  const Block delta = read(job.input, y, x);
  Block slopes[] = {read(job.other, y, x)};
  find_slopes<T>(job.op.op.activation, slopes);
  return delta * slopes[0];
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

template <class Op>
void launch_backwards(const Stream& stream, const Op& op, const LayerTensors& tensors) {
  with_training_type(tensors.type, [&](auto element) { launch_blocks<decltype(element)>(stream, op, tensors); });
}

}  // namespace

void launch_layer(const Stream& stream, const ops::Gradient<ops::Activate>& op, const LayerTensors& tensors) {
  launch_backwards(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Gradient<ops::Pool>& op, const LayerTensors& tensors) {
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
