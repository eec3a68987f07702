#pragma once

#include <cfloat>
#include <cmath>

#include "ops/head.h"
#include "ops/layout.h"
#include "ops/operations.h"
#include "ops/softmax.h"

// The definition of every operation: the value of one element of its output.
//
// The reference back end is a loop over these. The others call them too, on their own device, for whatever has no
// tuned kernel.
namespace nightglass::ops {

/// What one image's operation reads. Each thread needs its own, because of the memo.
template <class Reader>
struct Operands {
  Reader input;
  Reader other;  ///< The second input, if there is one.
  Shape output;
  const float* parameters[kMostParameters] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
  SoftmaxMemo memo{};
};

template <class Reader>
NG_PORTABLE float read_or_zero(const Reader& input, int c, int y, int x) {
  return y < 0 || y >= input.shape().height || x < 0 || x >= input.shape().width ? 0 : input(c, y, x);
}

/// Σ weight(channel, tap)·input over a window whose corner may lie outside the image.
template <class Reader, class Weight>
NG_PORTABLE float window_sum(const Reader& input, const Weight& weight, int first_channel, int channels, Size size,
                             int top, int left, int dilation) {
  float sum = 0;
  for (int c = 0; c < channels; ++c) {
    float channel_sum = 0;
    for (int i = 0, tap = 0; i < size.height; ++i) {
      for (int j = 0; j < size.width; ++j, ++tap) {
        channel_sum += weight(c, tap) * read_or_zero(input, first_channel + c, top + i * dilation, left + j * dilation);
      }
    }
    sum += channel_sum;
  }
  return sum;
}

/// Where one filter's weights lie in a convolution's kernel, for `channels` input channels in each group.
struct FilterWeights {
  std::int64_t first;
  std::int64_t channel_stride;
  std::int64_t tap_stride = 1;

  NG_PORTABLE FilterWeights(const Convolution& op, int channels, int filter) {
    const std::int64_t taps = op.size.height * op.size.width;
    const int group_filters = op.filters / op.groups;
    first = filter * taps * channels;
    channel_stride = taps;
    if (!op.transposed) return;
    channel_stride = group_filters * taps;
    first = filter / group_filters * channel_stride * channels + (filter % group_filters + 1) * taps - 1;
    tap_stride = -1;
  }

  NG_PORTABLE std::int64_t index(int channel, int tap) const {
    return first + channel * channel_stride + tap * tap_stride;
  }
};

template <class Reader>
NG_PORTABLE float evaluate(const Convolution& op, Operands<Reader>& in, int c, int y, int x) {
  const int channels = in.input.shape().channels / op.groups;
  const int first_channel = c / (op.filters / op.groups) * channels;
  const FilterWeights filter(op, channels, c);
  const auto kernel = [&](int channel, int tap) { return in.parameters[0][filter.index(channel, tap)]; };
  const int block = op.epilogue.pool ? 2 : 1;
  float result = 0;
  for (int i = 0; i < block * block; ++i) {
    const int top = (y * block + i / block) * op.stride.height - op.padding;
    const int left = (x * block + i % block) * op.stride.width - op.padding;
    const float sum = window_sum(in.input, kernel, first_channel, channels, op.size, top, left, op.dilation);
    const float value = activate(op.epilogue.activation, sum + in.parameters[1][c]);
    result = i == 0 ? value : greater(result, value);
  }
  return op.epilogue.residual ? activate(op.epilogue.after_residual, result + in.other(c, y, x)) : result;
}

template <class Reader>
NG_PORTABLE float evaluate(const LocalConvolution& op, Operands<Reader>& in, int c, int y, int x) {
  const int channels = in.input.shape().channels;
  const std::int64_t position = std::int64_t{y} * op.output.width + x;
  const std::int64_t first = (position * op.filters + c) * channels;
  const auto kernel = [&](int channel, int tap) {
    return in.parameters[0][(first + channel) * op.size * op.size + tap];
  };
  const float bias = in.parameters[1][c * pixels(in.output) + position];
  return bias + window_sum(in.input, kernel, 0, channels, {op.size, op.size}, y * op.stride - op.padding,
                           x * op.stride - op.padding, 1);
}

/// One channel of a BatchNorm's parameters.
struct ChannelNorm {
  float scale;
  float bias;
  float mean;
  float inverse_deviation;

  NG_PORTABLE ChannelNorm(const float* const* parameters, int c)
      : scale(parameters[0][c]),
        bias(parameters[1][c]),
        mean(parameters[2][c]),
        inverse_deviation(1 / sqrtf(parameters[3][c] + BatchNorm::kEpsilon)) {}

  NG_PORTABLE float normalize(float v) const { return (v - mean) * inverse_deviation; }
  NG_PORTABLE float shift(float normalized) const { return scale * normalized + bias; }
};

template <class Reader>
NG_PORTABLE float evaluate(const BatchNorm& op, Operands<Reader>& in, int c, int y, int x) {
  const ChannelNorm norm(in.parameters, c);
  return activate(op.activation, norm.shift(norm.normalize(in.input(c, y, x))));
}

template <class Reader>
NG_PORTABLE float evaluate(const Activate& op, Operands<Reader>& in, int c, int y, int x) {
  return activate(op.activation, in.input(c, y, x));
}

template <class Reader>
NG_PORTABLE float evaluate(const NormalizeChannels& op, Operands<Reader>& in, int c, int y, int x) {
  constexpr float kGuard = NormalizeChannels::kGuard;
  const int channels = in.output.channels;
  const auto value = [&](int k) { return in.input(k, y, x); };
  if (op.kind == NormalizeChannels::Kind::relu) {
    float sum = kGuard;
    for (int k = 0; k < channels; ++k) sum += greater(value(k), 0.F);
    return greater(value(c), 0.F) / sum;
  }
  // e^v/(guard + Σe^v) by way of the softmax, which cannot overflow.
  const float share = in.memo(std::int64_t{y} * in.output.width + x, value, 0, channels, c);
  const float guard = op.kind == NormalizeChannels::Kind::softmax ? kGuard * expf(-in.memo.largest()) : kGuard;
  return share * in.memo.sum() / (guard + in.memo.sum());
}

template <class Reader>
NG_PORTABLE float evaluate(const Sign& op, Operands<Reader>& in, int c, int y, int x) {
  y -= op.border;
  x -= op.border;
  const bool inside = y >= 0 && y < in.input.shape().height && x >= 0 && x < in.input.shape().width;
  return inside && in.input(c, y, x) > 0 ? 1.F : -1.F;
}

struct Span {
  int begin = 0;
  int end = 0;
};

/// The part of a pooling window that lies inside the image, along one axis.
NG_PORTABLE Span pool_span(const Pool& op, int position, int stride, int extent) {
  const int start = position * stride - op.padding / 2;
  return {greater(start, 0), lesser(start + op.size, extent)};
}

template <class Reader>
NG_PORTABLE float evaluate(const Pool& op, Operands<Reader>& in, int c, int y, int x) {
  const Span rows = pool_span(op, y, op.stride.height, in.input.shape().height);
  const Span columns = pool_span(op, x, op.stride.width, in.input.shape().width);
  float largest = -FLT_MAX;
  float sum = 0;
  for (int i = rows.begin; i < rows.end; ++i) {
    for (int j = columns.begin; j < columns.end; ++j) {
      const float value = in.input(c, i, j);
      largest = greater(largest, value);
      sum += value;
    }
  }
  if (op.kind == Pool::Kind::max) return largest;
  return sum / static_cast<float>((rows.end - rows.begin) * (columns.end - columns.begin));
}

template <class Reader>
NG_PORTABLE float evaluate(const GlobalAverage& /*op*/, Operands<Reader>& in, int c, int /*y*/, int /*x*/) {
  float sum = 0;
  for (int y = 0; y < in.input.shape().height; ++y) {
    float row_sum = 0;
    for (int x = 0; x < in.input.shape().width; ++x) row_sum += in.input(c, y, x);
    sum += row_sum;
  }
  return sum / static_cast<float>(pixels(in.input.shape()));
}

template <class Reader>
NG_PORTABLE float evaluate(const ChannelMax& op, Operands<Reader>& in, int c, int y, int x) {
  float largest = in.input(c, y, x);
  for (int k = c + op.channels; k < in.input.shape().channels; k += op.channels) {
    largest = greater(largest, in.input(k, y, x));
  }
  return largest;
}

/// What a shortcut's source adds at one element of a sum of shape `sum`.
template <class Reader>
NG_PORTABLE float shortcut_source(const Reader& source, const Shape& sum, int c, int y, int x) {
  const int down = greater(1, source.shape().width / sum.width);
  const int up = greater(1, sum.width / source.shape().width);
  const bool meets = c < source.shape().channels && y % up == 0 && x % up == 0;
  return meets ? read_or_zero(source, c, y / up * down, x / up * down) : 0;
}

template <class Reader>
NG_PORTABLE float evaluate(const Add& op, Operands<Reader>& in, int c, int y, int x) {
  const float first = in.input(c, y, x);
  const float second = shortcut_source(in.other, in.output, c, y, x);
  return activate(op.activation,
                  op.weighted ? in.parameters[0][c] * first + in.parameters[1][c] * second : first + second);
}

template <class Reader>
NG_PORTABLE float evaluate(const Multiply& op, Operands<Reader>& in, int c, int y, int x) {
  const Shape& factors = in.input.shape();
  const float factor = in.input(factors.channels == 1 ? 0 : c, factors.height == 1 ? 0 : y, factors.width == 1 ? 0 : x);
  return activate(op.activation, factor * in.other(c, y, x));
}

template <class Reader>
NG_PORTABLE float evaluate(const Upsample& op, Operands<Reader>& in, int c, int y, int x) {
  return op.scale * in.input(c, y / op.stride, x / op.stride);
}

template <class Reader>
NG_PORTABLE float evaluate(const Downsample& op, Operands<Reader>& in, int c, int y, int x) {
  float sum = 0;
  for (int i = 0; i < op.stride; ++i) {
    for (int j = 0; j < op.stride; ++j) sum += in.input(c, y * op.stride + i, x * op.stride + j);
  }
  return op.scale * sum;
}

template <class Reader>
NG_PORTABLE float evaluate(const Reorg& op, Operands<Reader>& in, int c, int y, int x) {
  const int s = op.stride;
  const Shape& from = in.input.shape();
  if (op.reverse) return in.input((y % s * s + x % s) * in.output.channels + c, y / s, x / s);
  if (!op.yolov2_order) {
    const int offset = c / from.channels;
    return in.input(c % from.channels, y * s + offset / s, x * s + offset % s);
  }
  // The same, after reading the input as (C/s²)x(H·s)x(W·s) and the output as CxHxW.
  const int flat = (c * in.output.height + y) * in.output.width + x;
  const int channel = flat / (from.height * from.width);
  const int channels = from.channels / (s * s);
  const int offset = channel / channels;
  const int row = flat / from.width % from.height * s + offset / s;
  const int column = flat % from.width * s + offset % s;
  return read_flat(in.input, (channel % channels * from.height * s + row) * from.width * s + column);
}

template <class Reader>
NG_PORTABLE float evaluate(const Crop& op, Operands<Reader>& in, int c, int y, int x) {
  const Shape& from = in.input.shape();
  const float value = in.input(c, y + (from.height - op.size.height) / 2, x + (from.width - op.size.width) / 2);
  return op.to_signed ? 2 * value - 1 : value;
}

/// The elements that share a sum with element `i` of `count`.
NG_PORTABLE Span softmax_run(const Softmax& op, const float* table, int count, int i) {
  const TreeTable tree{table};
  const int length = op.tree ? tree.group_size(i) : count / op.groups;
  const int first = op.tree ? tree.group_start(i) : i / length * length;
  return {first, first + length};
}

template <class Reader>
NG_PORTABLE float evaluate(const Softmax& op, Operands<Reader>& in, int c, int /*y*/, int /*x*/) {
  const auto [first, end] = softmax_run(op, in.parameters[0], in.output.channels, c);
  return in.memo(first, [&](int i) { return read_flat(in.input, i) / op.temperature; }, first, end - first, c);
}

template <class Reader>
NG_PORTABLE float evaluate(const Constant& op, Operands<Reader>& in, int c, int y, int x) {
  return in.parameters[0][(std::int64_t{c} * op.shape.height + y) * op.shape.width + x];
}

template <class Reader>
NG_PORTABLE float evaluate(const Head& op, Operands<Reader>& in, int c, int y, int x) {
  const auto field = [&](int slot, int index) {
    return Slot<Reader, Reads::input>(op, in.parameters[0], in.input, slot, in.memo).field(index);
  };
  if (op.kind != Head::Kind::detection) {
    return field((y * in.output.width + x) * op.anchors + c / slot_fields(op), c % slot_fields(op));
  }
  const bool is_class = c < op.side * op.side * op.classes;
  return is_class ? field(c / op.classes * op.anchors, 5 + c % op.classes) : read_flat(in.input, c);
}

template <class Reader>
NG_PORTABLE float evaluate(const Copy& /*op*/, Operands<Reader>& in, int c, int y, int x) {
  return in.input(c, y, x);
}

}  // namespace nightglass::ops
