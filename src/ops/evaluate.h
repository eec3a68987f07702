#ifdef __cplusplus
#pragma once

#include "ops/head.h"

// The definition of every operation: the value of one element of its output.
//
// The reference back end is a loop over these. The others call them too, on their own device, for whatever has no
// tuned kernel.
namespace nightglass::ops {
// NOLINTBEGIN(modernize-*): what follows is also C
#endif

/// Σ weight·input over a window whose corner may lie outside the image.
NG_PORTABLE float window_sum(NG_ANY(Operands) in, FilterWeights filter, Span channels, Size size, int top, int left,
                             int dilation) {
  float sum = 0;
  for (int c = channels.begin; c < channels.end; ++c) {
    float channel_sum = 0;
    for (int i = 0, tap = 0; i < size.height; ++i) {
      for (int j = 0; j < size.width; ++j, ++tap) {
        channel_sum += in.parameters[0][weight_index(filter, c - channels.begin, tap)] *
                       at_or_zero(in.input, c, top + i * dilation, left + j * dilation);
      }
    }
    sum += channel_sum;
  }
  return sum;
}

/// Before the bias and the epilogue.
NG_PORTABLE float convolution_sum(NG_REF(Convolution) op, NG_ANY(Operands) in, int filter, int y, int x) {
  const int channels = shape_of(in.input).channels / op.groups;
  const int first = filter / (op.filters / op.groups) * channels;
  return window_sum(in, filter_weights(op, channels, filter), span_of(first, first + channels), op.size,
                    y * op.stride.height - op.padding, x * op.stride.width - op.padding, op.dilation);
}

NG_ELEMENT(local_convolution, LocalConvolution) {
  const int channels = shape_of(in.input).channels;
  const Index position = (Index)y * op.output.width + x;
  const Size window = {op.size, op.size};
  const Index taps = op.size * op.size;
  const FilterWeights filter = {(position * op.filters + c) * channels * taps, taps, 1};
  const float bias = in.parameters[1][c * pixels(in.output) + position];
  return bias + window_sum(in, filter, span_of(0, channels), window, y * op.stride - op.padding,
                           x * op.stride - op.padding, 1);
}

NG_PACK(batch_norm, BatchNorm) {
  const ChannelNorm norm = channel_norm(in, c);
  return activate(op.activation, norm.scale * standardized(norm, pack_at(in.input, c, y, x)) + norm.bias);
}

NG_PACK(activation, Activate) {
  return activate(op.activation, pack_at(in.input, c, y, x));
}

NG_ELEMENT(normalize_channels, NormalizeChannels) {
  return normalized_channel(op, in.input, c, y, x, &in.memo);
}

NG_PACK(sign, Sign) {
  return pack_or_zero(in.input, c, y - op.border, x - op.border) > 0 ? (Pack)1 : (Pack)-1;
}

NG_PACK(pool, Pool) {
  const Span rows = pool_span(op, y, op.stride.height, shape_of(in.input).height);
  const Span columns = pool_span(op, x, op.stride.width, shape_of(in.input).width);
  // With a maximum and a sum side by side, PoCL 6.0 aborts while it compiles this.
  const bool is_max = op.kind == Pool::Kind::max;
  Pack total = is_max ? -FLT_MAX : 0.F;
  for (int i = rows.begin; i < rows.end; ++i) {
    for (int j = columns.begin; j < columns.end; ++j) {
      const Pack value = pack_at(in.input, c, i, j);
      total = is_max ? greater(total, value) : total + value;
    }
  }
  return is_max ? total : total / window_area(rows, columns);
}

NG_PACK(global_average, GlobalAverage) {
  Pack sum = 0;
  for (int i = 0; i < shape_of(in.input).height; ++i) {
    Pack row_sum = 0;
    for (int j = 0; j < shape_of(in.input).width; ++j) row_sum += pack_at(in.input, c, i, j);
    sum += row_sum;
  }
  return sum / (float)pixels(shape_of(in.input));
}

NG_ELEMENT(channel_max, ChannelMax) {
  float largest = at(in.input, c, y, x);
  for (int k = c + op.channels; k < shape_of(in.input).channels; k += op.channels) {
    largest = greater(largest, at(in.input, k, y, x));
  }
  return largest;
}

NG_PACK(add, Add) {
  const Pack first = pack_at(in.input, c, y, x);
  const Pack second = shortcut_source(in.other, in.output, c, y, x);
  return activate(op.activation,
                  op.weighted ? parameter_pack(in, 0, c) * first + parameter_pack(in, 1, c) * second : first + second);
}

NG_PACK(multiply, Multiply) {
  const Shape factors = shape_of(in.input);
  const int row = factors.height == 1 ? 0 : y;
  const int column = factors.width == 1 ? 0 : x;
  const Pack factor = factors.channels == 1 ? (Pack)at(in.input, 0, row, column) : pack_at(in.input, c, row, column);
  return activate(op.activation, factor * pack_at(in.other, c, y, x));
}

NG_PACK(upsample, Upsample) {
  return op.scale * pack_at(in.input, c, y / op.stride, x / op.stride);
}

NG_PACK(downsample, Downsample) {
  Pack sum = 0;
  for (int i = 0; i < op.stride; ++i) {
    for (int j = 0; j < op.stride; ++j) sum += pack_at(in.input, c, y * op.stride + i, x * op.stride + j);
  }
  return op.scale * sum;
}

NG_ELEMENT(reorg, Reorg) {
  const int s = op.stride;
  const Shape from = shape_of(in.input);
  if (op.reverse) return at(in.input, (y % s * s + x % s) * in.output.channels + c, y / s, x / s);
  if (!op.yolov2_order) {
    const int offset = c / from.channels;
    return at(in.input, c % from.channels, y * s + offset / s, x * s + offset % s);
  }
  // The same, after reading the input as (C/s²)x(H·s)x(W·s) and the output as CxHxW.
  const int flat = flat_index(in.output, c, y, x);
  const int channel = flat / (from.height * from.width);
  const int channels = from.channels / (s * s);
  const int offset = channel / channels;
  const int row = flat / from.width % from.height * s + offset / s;
  const int column = flat % from.width * s + offset % s;
  return at_flat(in.input, (channel % channels * from.height * s + row) * from.width * s + column);
}

NG_PACK(crop, Crop) {
  const Shape from = shape_of(in.input);
  const Pack value = pack_at(in.input, c, y + (from.height - op.size.height) / 2, x + (from.width - op.size.width) / 2);
  return op.to_signed ? 2 * value - 1 : value;
}

NG_ELEMENT(softmax, Softmax) {
  const Logits logits = {softmax_run(op, in.parameters[0], in.output.channels, c), op.temperature, true};
  return softmax_at(in.input, logits, c, &in.memo);
}

NG_PACK(constant, Constant) {
  return gather_pack(in.parameters[0] + (Index)y * op.shape.width + x, pixels(op.shape), c, op.shape.channels);
}

NG_ELEMENT(head, Head) {
  const bool flat = op.kind == Head::Kind::detection;
  if (flat && c >= op.side * op.side * op.classes) return at_flat(in.input, c);
  const int index = flat ? c / op.classes * op.anchors : (y * in.output.width + x) * op.anchors + c / slot_fields(op);
  const int k = flat ? c % op.classes : c % slot_fields(op) - box_fields(op) - 1;
  NG_ANY(Slot) slot = slot_at(op, in.parameters[0], in.input, index, &in.memo);
  return k < 0 ? slot_field(slot, c % slot_fields(op)) : class_field(slot, k);
}

NG_PACK(copy, Copy) {
  return pack_at(in.input, c, y, x);
}

#ifdef __cplusplus
// NOLINTEND(modernize-*)
NG_ELEMENT(convolution, Convolution) {
  const int block = op.epilogue.pool ? 2 : 1;
  float result = 0;
  for (int i = 0; i < block * block; ++i) {
    const float sum = convolution_sum(op, in, c, y * block + i / block, x * block + i % block);
    const float value = activate(op.epilogue.activation, sum + in.parameters[1][c]);
    result = i == 0 ? value : greater(result, value);
  }
  return op.epilogue.residual ? activate(op.epilogue.after_residual, result + at(in.other, c, y, x)) : result;
}

}  // namespace nightglass::ops
#endif
