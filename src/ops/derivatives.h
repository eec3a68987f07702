#pragma once

#include <cmath>
#include <cstdint>

#include "ops/evaluate.h"
#include "ops/training.h"

// One element of the output of each training operation that has a tensor for its output, as in ops/evaluate.h.
// `in.input` is the delta of the forward operation's output.
namespace nightglass::ops {

/// The slope of `activate` at `v`. At a corner it is that of the left side, as in Darknet.
NG_PORTABLE float slope(Activation activation, float v) {
  const auto within = [v](float low, float high, float inside, float outside) {
    return v > low && v < high ? inside : outside;
  };
  switch (activation) {
    case Activation::linear:
      return 1;
    case Activation::relu:
      return v > 0 ? 1 : 0;
    case Activation::relu6:
      return within(0, 6, 1, 0);
    case Activation::leaky:
      return v > 0 ? 1 : 0.1F;
    case Activation::relie:
      return v > 0 ? 1 : 0.01F;
    case Activation::ramp:
      return v > 0 ? 1.1F : 0.1F;
    case Activation::elu:
      return v >= 0 ? 1 : expf(v);
    case Activation::selu:
      return 1.0507F * (v >= 0 ? 1 : 1.6732F * expf(v));
    case Activation::swish:
      return logistic(v) * (1 + v * logistic(-v));
    case Activation::mish: {
      const float e = expf(lesser(v, 20.F));
      const float rest = 2 / (e * (e + 2) + 2);  // 1 - tanh(ln(1 + e))
      return 1 - rest + v * rest * rest * e * (e + 1);
    }
    case Activation::hard_mish:
      return v > 0 ? 1 : within(-2, 1, v + 1, 0);
    case Activation::logistic:
      return logistic(v) * logistic(-v);
    case Activation::loggy:
      return 2 * logistic(v) * logistic(-v);
    case Activation::tanh:
      return 1 - tanhf(v) * tanhf(v);
    case Activation::hardtan:
      return within(-1, 1, 1, 0);
    case Activation::lhtan:
      return within(0, 1, 1, 0.001F);
    case Activation::plse:
      return within(-4, 4, 0.125F, 0.01F);
    case Activation::stair:
      return v - 2 * floorf(v / 2) > 1 ? 1 : 0;
    case Activation::gelu: {
      const float t = tanhf(0.797885F * v + 0.035677F * v * v * v);
      return 0.5F * (1 + t + v * (1 - t * t) * (0.797885F + 3 * 0.035677F * v * v));
    }
  }
  return 1;
}

/// Which values of one image a dropout layer keeps. It depends on no device and no layout.
class DropoutMask {
 public:
  NG_PORTABLE DropoutMask(const Dropout& op, const float* controls, int image)
      : key_(scramble(scramble(static_cast<std::uint32_t>(controls[0]) + (op.salt << 24)) ^
                      static_cast<std::uint32_t>(controls[1])) +
             scramble(scramble(op.salt) + static_cast<std::uint32_t>(image))),
        threshold_(static_cast<std::uint32_t>(op.probability * (1 << 24))),
        scale_(1 / (1 - op.probability)) {}

  /// `index` is the flat one, in Darknet's order.
  NG_PORTABLE float operator()(int index) const {
    return scramble(key_ + static_cast<std::uint32_t>(index) * 0x9E3779B9U) >> 8 < threshold_ ? 0 : scale_;
  }

 private:
  NG_PORTABLE static std::uint32_t scramble(std::uint32_t v) {
    v = (v ^ v >> 16) * 0x85EBCA6BU;
    v = (v ^ v >> 13) * 0xC2B2AE35U;
    return v ^ v >> 16;
  }

  std::uint32_t key_;
  std::uint32_t threshold_;
  float scale_;
};

NG_PORTABLE int flat_index(const Shape& shape, int c, int y, int x) {
  return (c * shape.height + y) * shape.width + x;
}

template <class Reader>
NG_PORTABLE float evaluate(const Dropout& op, Operands<Reader>& in, int c, int y, int x) {
  return in.input(c, y, x) * DropoutMask(op, in.parameters[0], in.input.image)(flat_index(in.output, c, y, x));
}

/// Which of `extent` positions, `stride` apart, lies at `offset`; or -1.
NG_PORTABLE int position_at(int offset, int stride, int extent) {
  return offset >= 0 && offset % stride == 0 && offset / stride < extent ? offset / stride : -1;
}

template <class Reader>
NG_PORTABLE float evaluate(const Embed& op, Operands<Reader>& in, int c, int y, int x) {
  const Shape& from = in.input.shape();
  const int channel = position_at(c - op.first_channel, 1, from.channels);
  const int row = position_at(y - op.top, op.stride.height, from.height);
  const int column = position_at(x - op.left, op.stride.width, from.width);
  return channel < 0 || row < 0 || column < 0 ? 0 : op.scale * in.input(channel, row, column);
}

template <class Reader>
NG_PORTABLE float evaluate(const Interleave& op, Operands<Reader>& in, int c, int y, int x) {
  y += op.offset;
  x += op.offset;
  const int phase = y % op.stride * op.stride + x % op.stride;
  return read_or_zero(in.input, phase * op.shape.channels + c, y / op.stride, x / op.stride);
}

template <class Reader>
NG_PORTABLE float evaluate(const Reshape& op, Operands<Reader>& in, int c, int y, int x) {
  return read_flat(in.input, flat_index(op.shape, c, y, x));
}

// For the next five, `in.other` is the forward operation's input.

template <class Reader>
NG_PORTABLE float evaluate(const Gradient<Activate>& gradient, Operands<Reader>& in, int c, int y, int x) {
  return in.input(c, y, x) * slope(gradient.op.activation, in.other(c, y, x));
}

/// Parameters: the BatchNorm's four, then the means that BatchNormSums left.
template <class Reader>
NG_PORTABLE float evaluate(const Gradient<BatchNorm>& gradient, Operands<Reader>& in, int c, int y, int x) {
  const ChannelNorm norm(in.parameters, c);
  const float* means = in.parameters[4];
  const float normalized = norm.normalize(in.other(c, y, x));
  const float delta = in.input(c, y, x) * slope(gradient.op.activation, norm.shift(normalized));
  return norm.scale * norm.inverse_deviation * (delta - means[c] - normalized * means[in.output.channels + c]);
}

template <class Reader>
NG_PORTABLE float evaluate(const Gradient<NormalizeChannels>& gradient, Operands<Reader>& in, int c, int y, int x) {
  Operands<Reader> forward{in.other, in.other, in.output};
  float through_sum = 0;
  float sum = NormalizeChannels::kGuard;
  for (int k = 0; k < in.output.channels; ++k) {
    through_sum += in.input(k, y, x) * evaluate(gradient.op, forward, k, y, x);
    sum += greater(in.other(k, y, x), 0.F);
  }
  const float change = in.input(c, y, x) - through_sum;
  if (gradient.op.kind == NormalizeChannels::Kind::relu) return in.other(c, y, x) > 0 ? change / sum : 0;
  return change * evaluate(gradient.op, forward, c, y, x);
}

/// The windows along one axis that hold `position`.
NG_PORTABLE Span windows_over(int position, int before, int size, int stride, int windows) {
  return {ceil_div(greater(position + before - size + 1, 0), stride),
          lesser((position + before) / stride + 1, windows)};
}

/// Whether (y, x) is the first largest of a window.
template <class Reader>
NG_PORTABLE bool wins_window(const Reader& input, Span rows, Span columns, int c, int y, int x) {
  const float own = input(c, y, x);
  for (int i = rows.begin; i < rows.end; ++i) {
    for (int j = columns.begin; j < columns.end; ++j) {
      const float rival = input(c, i, j);
      if (rival > own || (rival == own && (i < y || (i == y && j < x)))) return false;
    }
  }
  return true;
}

template <class Reader>
NG_PORTABLE float evaluate(const Gradient<Pool>& gradient, Operands<Reader>& in, int c, int y, int x) {
  const Pool& op = gradient.op;
  const Span down = windows_over(y, op.padding / 2, op.size, op.stride.height, in.input.shape().height);
  const Span across = windows_over(x, op.padding / 2, op.size, op.stride.width, in.input.shape().width);
  float sum = 0;
  for (int i = down.begin; i < down.end; ++i) {
    for (int j = across.begin; j < across.end; ++j) {
      const Span rows = pool_span(op, i, op.stride.height, in.output.height);
      const Span columns = pool_span(op, j, op.stride.width, in.output.width);
      if (op.kind == Pool::Kind::average) {
        sum += in.input(c, i, j) / static_cast<float>((rows.end - rows.begin) * (columns.end - columns.begin));
      } else if (wins_window(in.other, rows, columns, c, y, x)) {
        sum += in.input(c, i, j);
      }
    }
  }
  return sum;
}

template <class Reader>
NG_PORTABLE float evaluate(const Gradient<ChannelMax>& gradient, Operands<Reader>& in, int c, int y, int x) {
  const int group = c % gradient.op.channels;
  int winner = group;
  for (int k = group; k < in.output.channels; k += gradient.op.channels) {
    if (in.other(k, y, x) > in.other(winner, y, x)) winner = k;
  }
  return winner == c ? in.input(group, y, x) : 0;
}

/// Parameters: the kernel.
template <class Reader>
NG_PORTABLE float evaluate(const Gradient<LocalConvolution>& gradient, Operands<Reader>& in, int c, int y, int x) {
  const LocalConvolution& op = gradient.op;
  const Span down = windows_over(y, op.padding, op.size, op.stride, op.output.height);
  const Span across = windows_over(x, op.padding, op.size, op.stride, op.output.width);
  float sum = 0;
  for (int i = down.begin; i < down.end; ++i) {
    for (int j = across.begin; j < across.end; ++j) {
      const int tap = (y + op.padding - i * op.stride) * op.size + x + op.padding - j * op.stride;
      for (int f = 0; f < op.filters; ++f) {
        const std::int64_t row = (std::int64_t{i} * op.output.width + j) * op.filters + f;
        sum += in.parameters[0][(row * in.output.channels + c) * op.size * op.size + tap] * in.input(f, i, j);
      }
    }
  }
  return sum;
}

template <class Reader>
NG_PORTABLE float evaluate(const Gradient<GlobalAverage>& /*gradient*/, Operands<Reader>& in, int c, int /*y*/,
                           int /*x*/) {
  return in.input(c, 0, 0) / static_cast<float>(pixels(in.output));
}

/// Of the second input, or with that one's shape and factors, of the first. Parameters, if weighted: its factors.
template <class Reader>
NG_PORTABLE float evaluate(const Gradient<Add>& gradient, Operands<Reader>& in, int c, int y, int x) {
  const Shape& sum = in.input.shape();
  const int down = greater(1, in.output.width / sum.width);
  const int up = greater(1, sum.width / in.output.width);
  const int row = position_at(y, down, ceil_div(sum.height, up));
  const int column = position_at(x, down, ceil_div(sum.width, up));
  if (c >= sum.channels || row < 0 || column < 0) return 0;
  return (gradient.op.weighted ? in.parameters[0][c] : 1.F) * in.input(c, row * up, column * up);
}

/// Of the factors. `in.other` is what they scaled.
template <class Reader>
NG_PORTABLE float evaluate(const Gradient<Multiply>& /*gradient*/, Operands<Reader>& in, int c, int y, int x) {
  const auto repeated = [](int position, int extent, int full) {
    return extent == 1 ? Span{0, full} : Span{position, position + 1};
  };
  const Shape& full = in.input.shape();
  const Span channels = repeated(c, in.output.channels, full.channels);
  const Span rows = repeated(y, in.output.height, full.height);
  const Span columns = repeated(x, in.output.width, full.width);
  float sum = 0;
  for (int k = channels.begin; k < channels.end; ++k) {
    for (int i = rows.begin; i < rows.end; ++i) {
      for (int j = columns.begin; j < columns.end; ++j) sum += in.input(k, i, j) * in.other(k, i, j);
    }
  }
  return sum;
}

/// For YOLOv2's order only: the other forms are each other's gradients.
template <class Reader>
NG_PORTABLE float evaluate(const Gradient<Reorg>& gradient, Operands<Reader>& in, int c, int y, int x) {
  const int s = gradient.op.stride;
  const Shape& shape = in.output;
  const int flat = flat_index(shape, c, y, x);
  const int column = flat % (shape.width * s);
  const int row = flat / (shape.width * s) % (shape.height * s);
  const int channel =
      (row % s * s + column % s) * (shape.channels / (s * s)) + flat / (shape.height * shape.width * s * s);
  return read_flat(in.input, flat_index(shape, channel, row / s, column / s));
}

/// `in.other` is the softmax's output. Parameters: its own.
template <class Reader>
NG_PORTABLE float evaluate(const Gradient<Softmax>& gradient, Operands<Reader>& in, int c, int y, int x) {
  const int i = flat_index(in.output, c, y, x);
  const Span run = softmax_run(gradient.op, in.parameters[0], in.other.shape().channels, i);
  float through_sum = 0;
  for (int k = run.begin; k < run.end; ++k) through_sum += in.input(k, 0, 0) * in.other(k, 0, 0);
  return in.other(i, 0, 0) * (in.input(i, 0, 0) - through_sum) / gradient.op.temperature;
}

}  // namespace nightglass::ops
