#ifdef __cplusplus
#pragma once

#include "ops/evaluate.h"
#include "ops/training.h"

// One element of the output of each training operation that has a tensor for its output, as in ops/evaluate.h.
// `in.input` is the delta of the forward operation's output.
namespace nightglass::ops {
// NOLINTBEGIN(modernize-*): what follows is also C
#endif

/// Which values of one image a dropout layer keeps. It depends on no device and no layout.
NG_STRUCT(DropoutMask) {
  Bits key, threshold;
  float scale;
};

NG_PORTABLE Bits scramble(Bits v) {
  v = (v ^ v >> 16) * 0x85EBCA6BU;
  v = (v ^ v >> 13) * 0xC2B2AE35U;
  return v ^ v >> 16;
}

NG_PORTABLE DropoutMask dropout_mask(NG_REF(Dropout) op, NG_GLOBAL const float* controls, int image) {
  const Bits seed = scramble(scramble((Bits)controls[0] + (op.salt << 24)) ^ (Bits)controls[1]);
  const DropoutMask mask = {seed + scramble(scramble(op.salt) + (Bits)image), (Bits)(op.probability * (1 << 24)),
                            1 / (1 - op.probability)};
  return mask;
}

/// `index` is the flat one, in Darknet's order.
NG_PORTABLE float dropout_factor(DropoutMask mask, int index) {
  return scramble(mask.key + (Bits)index * 0x9E3779B9U) >> 8 < mask.threshold ? 0 : mask.scale;
}

NG_ELEMENT(dropout, Dropout) {
  return at(in.input, c, y, x) *
         dropout_factor(dropout_mask(op, in.parameters[0], in.input.image), flat_index(in.output, c, y, x));
}

NG_ELEMENT(embed, Embed) {
  const Shape from = shape_of(in.input);
  const int channel = position_at(c - op.first_channel, 1, from.channels);
  const int row = position_at(y - op.top, op.stride.height, from.height);
  const int column = position_at(x - op.left, op.stride.width, from.width);
  return channel < 0 || row < 0 || column < 0 ? 0 : op.scale * at(in.input, channel, row, column);
}

NG_ELEMENT(interleave, Interleave) {
  y += op.offset;
  x += op.offset;
  const int phase = y % op.stride * op.stride + x % op.stride;
  return at_or_zero(in.input, phase * op.shape.channels + c, y / op.stride, x / op.stride);
}

NG_ELEMENT(reshape, Reshape) {
  return at_flat(in.input, flat_index(op.shape, c, y, x));
}

// For the next five, `in.other` is the forward operation's input.

NG_PACK_GRADIENT(activation, Activate) {
  return pack_at(in.input, c, y, x) * slope(op.activation, pack_at(in.other, c, y, x));
}

/// Parameters: the BatchNorm's four, then the means that BatchNormSums left.
NG_PACK_GRADIENT(batch_norm, BatchNorm) {
  const int channels = in.output.channels;
  const ChannelNorm norm = channel_norm(in, c);
  const Pack normalized = standardized(norm, pack_at(in.other, c, y, x));
  const Pack delta = pack_at(in.input, c, y, x) * slope(op.activation, norm.scale * normalized + norm.bias);
  return norm.scale * norm.inverse_deviation *
         (delta - parameter_pack(in, 4, c) - normalized * gather_pack(in.parameters[4] + channels, 1, c, channels));
}

NG_ELEMENT_GRADIENT(normalize_channels, NormalizeChannels) {
  float through_sum = 0;
  for (int k = 0; k < in.output.channels; ++k) {
    through_sum += at(in.input, k, y, x) * normalized_channel(op, in.other, k, y, x, &in.memo);
  }
  const float change = at(in.input, c, y, x) - through_sum;
  if (op.kind != NormalizeChannels::Kind::relu) return change * normalized_channel(op, in.other, c, y, x, &in.memo);
  return at(in.other, c, y, x) > 0 ? change / relu_sum_of_channels(in.other, y, x) : 0;
}

/// Whether (y, x) is not the first largest of a window.
NG_PORTABLE PackMask loses_window(NG_ANY(Tensor) input, Span rows, Span columns, int c, int y, int x) {
  const Pack own = pack_at(input, c, y, x);
  PackMask loses = (PackMask)0;
  for (int i = rows.begin; i < rows.end; ++i) {
    for (int j = columns.begin; j < columns.end; ++j) {
      const Pack rival = pack_at(input, c, i, j);
      loses |= i < y || (i == y && j < x) ? rival >= own : rival > own;
      if (all(loses)) return loses;
    }
  }
  return loses;
}

NG_PACK_GRADIENT(pool, Pool) {
  const Span down = windows_over(y, op.padding / 2, op.size, op.stride.height, shape_of(in.input).height);
  const Span across = windows_over(x, op.padding / 2, op.size, op.stride.width, shape_of(in.input).width);
  Pack sum = 0;
  for (int i = down.begin; i < down.end; ++i) {
    for (int j = across.begin; j < across.end; ++j) {
      const Span rows = pool_span(op, i, op.stride.height, in.output.height);
      const Span columns = pool_span(op, j, op.stride.width, in.output.width);
      if (op.kind == Pool::Kind::average) {
        sum += pack_at(in.input, c, i, j) / window_area(rows, columns);
      } else {
        sum += loses_window(in.other, rows, columns, c, y, x) ? (Pack)0 : pack_at(in.input, c, i, j);
      }
    }
  }
  return sum;
}

NG_ELEMENT_GRADIENT(channel_max, ChannelMax) {
  const int group = c % op.channels;
  int winner = group;
  for (int k = group; k < in.output.channels; k += op.channels) {
    if (at(in.other, k, y, x) > at(in.other, winner, y, x)) winner = k;
  }
  return winner == c ? at(in.input, group, y, x) : 0;
}

/// Parameters: the kernel.
NG_ELEMENT_GRADIENT(local_convolution, LocalConvolution) {
  const Span down = windows_over(y, op.padding, op.size, op.stride, op.output.height);
  const Span across = windows_over(x, op.padding, op.size, op.stride, op.output.width);
  float sum = 0;
  for (int i = down.begin; i < down.end; ++i) {
    for (int j = across.begin; j < across.end; ++j) {
      const int tap = (y + op.padding - i * op.stride) * op.size + x + op.padding - j * op.stride;
      for (int f = 0; f < op.filters; ++f) {
        const Index row = ((Index)i * op.output.width + j) * op.filters + f;
        sum += in.parameters[0][(row * in.output.channels + c) * op.size * op.size + tap] * at(in.input, f, i, j);
      }
    }
  }
  return sum;
}

NG_PACK_GRADIENT(global_average, GlobalAverage) {
  return pack_at(in.input, c, 0, 0) / (float)(pixels(in.output));
}

/// Of the second input, or with that one's shape and factors, of the first. Parameters, if weighted: its factors.
NG_ELEMENT_GRADIENT(add, Add) {
  const Shape sum = shape_of(in.input);
  const int down = greater(1, in.output.width / sum.width);
  const int up = greater(1, sum.width / in.output.width);
  const int row = position_at(y, down, ceil_div(sum.height, up));
  const int column = position_at(x, down, ceil_div(sum.width, up));
  if (c >= sum.channels || row < 0 || column < 0) return 0;
  return (op.weighted ? in.parameters[0][c] : 1.F) * at(in.input, c, row * up, column * up);
}

/// The positions that an axis of `extent` is broadcast to.
NG_PORTABLE Span repeated(int position, int extent, int full) {
  return extent == 1 ? span_of(0, full) : span_of(position, position + 1);
}

/// Of the factors. `in.other` is what they scaled.
NG_ELEMENT_GRADIENT(multiply, Multiply) {
  const Shape full = shape_of(in.input);
  const Span channels = repeated(c, in.output.channels, full.channels);
  const Span rows = repeated(y, in.output.height, full.height);
  const Span columns = repeated(x, in.output.width, full.width);
  float sum = 0;
  for (int k = channels.begin; k < channels.end; ++k) {
    for (int i = rows.begin; i < rows.end; ++i) {
      for (int j = columns.begin; j < columns.end; ++j) sum += at(in.input, k, i, j) * at(in.other, k, i, j);
    }
  }
  return sum;
}

/// For YOLOv2's order only: the other forms are each other's gradients.
NG_ELEMENT_GRADIENT(reorg, Reorg) {
  const int s = op.stride;
  const Shape shape = in.output;
  const int flat = flat_index(shape, c, y, x);
  const int column = flat % (shape.width * s);
  const int row = flat / (shape.width * s) % (shape.height * s);
  const int channel =
      (row % s * s + column % s) * (shape.channels / (s * s)) + flat / (shape.height * shape.width * s * s);
  return at_flat(in.input, flat_index(shape, channel, row / s, column / s));
}

/// `in.other` is the softmax's output. Parameters: its own.
NG_ELEMENT_GRADIENT(softmax, Softmax) {
  const int i = flat_index(in.output, c, y, x);
  const Span run = softmax_run(op, in.parameters[0], shape_of(in.other).channels, i);
  float through_sum = 0;
  for (int k = run.begin; k < run.end; ++k) through_sum += at(in.input, k, 0, 0) * at(in.other, k, 0, 0);
  return at(in.other, i, 0, 0) * (at(in.input, i, 0, 0) - through_sum) / op.temperature;
}

#ifdef __cplusplus
// NOLINTEND(modernize-*)
template <class Op>
NG_PORTABLE float evaluate(const Gradient<Op>& gradient, const auto& in, int c, int y, int x) {
  return evaluate_gradient(gradient.op, in, c, y, x);
}

}  // namespace nightglass::ops
#endif
