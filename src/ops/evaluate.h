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
  const float* parameters[4] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
  SoftmaxMemo memo{};
};

/// Σ kernel·input over a window whose corner may lie outside the image.
template <class Reader>
NG_PORTABLE float window_sum(const Reader& input, const float* kernel, int first_channel, int channels, Size size,
                             int top, int left, int dilation) {
  float sum = 0;
  for (int c = first_channel; c < first_channel + channels; ++c) {
    float channel_sum = 0;
    for (int i = 0; i < size.height; ++i) {
      for (int j = 0; j < size.width; ++j, ++kernel) {
        const int y = top + i * dilation;
        const int x = left + j * dilation;
        if (y < 0 || y >= input.shape().height || x < 0 || x >= input.shape().width) continue;
        channel_sum += *kernel * input(c, y, x);
      }
    }
    sum += channel_sum;
  }
  return sum;
}

template <class Reader>
NG_PORTABLE float evaluate(const Convolution& op, Operands<Reader>& in, int c, int y, int x) {
  const int channels = in.input.shape().channels / op.groups;
  const int first_channel = c / (op.filters / op.groups) * channels;
  const float* kernel = in.parameters[0] + long{c} * channels * op.size.height * op.size.width;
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
  const long position = long{y} * op.output.width + x;
  const float* kernel = in.parameters[0] + (position * op.filters + c) * channels * op.size * op.size;
  const float bias = in.parameters[1][c * pixels(in.output) + position];
  return bias + window_sum(in.input, kernel, 0, channels, {op.size, op.size}, y * op.stride - op.padding,
                           x * op.stride - op.padding, 1);
}

template <class Reader>
NG_PORTABLE float evaluate(const BatchNorm& /*op*/, Operands<Reader>& in, int c, int y, int x) {
  const auto& [scale, bias, mean, variance] = in.parameters;
  return scale[c] * (in.input(c, y, x) - mean[c]) / sqrtf(variance[c] + BatchNorm::kEpsilon) + bias[c];
}

template <class Reader>
NG_PORTABLE float evaluate(const Activate& op, Operands<Reader>& in, int c, int y, int x) {
  return activate(op.activation, in.input(c, y, x));
}

template <class Reader>
NG_PORTABLE float evaluate(const NormalizeChannels& op, Operands<Reader>& in, int c, int y, int x) {
  constexpr float kGuard = 1e-4F;
  const int channels = in.output.channels;
  const auto value = [&](int k) { return in.input(k, y, x); };
  if (op.kind == NormalizeChannels::Kind::relu) {
    float sum = kGuard;
    for (int k = 0; k < channels; ++k) sum += greater(value(k), 0.F);
    return greater(value(c), 0.F) / sum;
  }
  // e^v/(guard + Σe^v) by way of the softmax, which cannot overflow.
  const float share = in.memo(long{y} * in.output.width + x, value, 0, channels, c);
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

/// The part of a pooling window that lies inside the image, along one axis.
struct Span {
  int begin = 0;
  int end = 0;
};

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

template <class Reader>
NG_PORTABLE float evaluate(const Add& op, Operands<Reader>& in, int c, int y, int x) {
  const Shape& source = in.other.shape();
  const int down = greater(1, source.width / in.output.width);
  const int up = greater(1, in.output.width / source.width);
  float sum = (op.weighted ? in.parameters[0][c] : 1.F) * in.input(c, y, x);
  if (c < source.channels && y % up == 0 && x % up == 0 && y / up < source.height && x / up < source.width) {
    sum += (op.weighted ? in.parameters[1][c] : 1.F) * in.other(c, y / up * down, x / up * down);
  }
  return activate(op.activation, sum);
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

template <class Reader>
NG_PORTABLE float evaluate(const Softmax& op, Operands<Reader>& in, int c, int /*y*/, int /*x*/) {
  const TreeTable tree{in.parameters[0]};
  const int count = op.tree ? tree.group_size(c) : in.output.channels / op.groups;
  const int first = op.tree ? tree.group_start(c) : c / count * count;
  return in.memo(first, [&](int i) { return read_flat(in.input, i) / op.temperature; }, first, count, c);
}

template <class Reader>
NG_PORTABLE float evaluate(const Constant& op, Operands<Reader>& in, int c, int y, int x) {
  return in.parameters[0][(long{c} * op.shape.height + y) * op.shape.width + x];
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

/// All but the operations that placement removes.
template <class Op>
concept Evaluable = requires(const Op& op, Operands<FloatReader>& in) { evaluate(op, in, 0, 0, 0); };

}  // namespace nightglass::ops
