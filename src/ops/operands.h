#ifdef __cplusplus
#pragma once

#include "ops/layout.h"
#include "ops/operations.h"

// How operations find their inputs and their parameters.
namespace nightglass::ops {

/// The last softmax's maximum and sum, so that going through its elements takes linear time.
struct SoftmaxMemo {
  int run = -1;
  float largest = 0;
  float sum = 1;
};

/// What one image's operation reads. Each thread needs its own, because of the memo.
template <class Tensor>
struct Operands {
  Tensor input;
  Tensor other;  ///< The second input, if there is one.
  Shape output;
  float* delta = nullptr;                   ///< A loss's output for this image, planar.
  float* parameters[kMostParameters] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
  mutable SoftmaxMemo memo{};
};
// NOLINTBEGIN(modernize-*): what follows is also C
#endif

NG_PORTABLE bool contains(NG_REF(Shape) shape, int y, int x) {
  return (Bits)y < (Bits)shape.height && (Bits)x < (Bits)shape.width;
}

NG_PORTABLE float at_or_zero(NG_ANY(Tensor) tensor, int c, int y, int x) {
  return contains(shape_of(tensor), y, x) ? at(tensor, c, y, x) : 0;
}

NG_PORTABLE Pack pack_or_zero(NG_ANY(Tensor) tensor, int c, int y, int x) {
  return contains(shape_of(tensor), y, x) ? pack_at(tensor, c, y, x) : (Pack)0;
}

/// In Darknet's memory order, whatever the tensor's own.
NG_PORTABLE int flat_index(NG_REF(Shape) shape, int c, int y, int x) {
  return (c * shape.height + y) * shape.width + x;
}

NG_PORTABLE float at_flat(NG_ANY(Tensor) tensor, int index) {
  const int width = shape_of(tensor).width;
  const int plane = shape_of(tensor).height * width;
  return at(tensor, index / plane, index % plane / width, index % width);
}

/// Which of `extent` positions, `stride` apart, lies at `offset`; or -1.
NG_PORTABLE int position_at(int offset, int stride, int extent) {
  return offset >= 0 && offset % stride == 0 && offset / stride < extent ? offset / stride : -1;
}

NG_STRUCT(Span) {
  int begin, end;
};

NG_PORTABLE Span span_of(int begin, int end) {
  const Span result = {begin, end};
  return result;
}

NG_PORTABLE float window_area(Span rows, Span columns) {
  return (float)((rows.end - rows.begin) * (columns.end - columns.begin));
}

/// The part of a pooling window that lies inside the image, along one axis.
NG_PORTABLE Span pool_span(NG_REF(Pool) op, int position, int stride, int extent) {
  const int start = position * stride - op.padding / 2;
  return span_of(greater(start, 0), lesser(start + op.size, extent));
}

/// The windows along one axis that hold `position`.
NG_PORTABLE Span windows_over(int position, int before, int size, int stride, int windows) {
  return span_of(ceil_div(greater(position + before - size + 1, 0), stride),
                 lesser((position + before) / stride + 1, windows));
}

/// What a shortcut's source adds at one position of a sum of shape `sum`.
NG_PORTABLE Pack shortcut_source(NG_ANY(Tensor) source, NG_REF(Shape) sum, int c, int y, int x) {
  const Shape from = shape_of(source);
  const int down = greater(1, from.width / sum.width);
  const int up = greater(1, sum.width / from.width);
  if (c >= from.channels || y % up != 0 || x % up != 0) return 0;
  return cut_pack(pack_or_zero(source, c, y / up * down, x / up * down), c, from.channels);
}

/// Where one filter's weights lie in a convolution's kernel.
NG_STRUCT(FilterWeights) {
  Index first, channel_stride, tap_stride;
};

/// `channels` are the input channels of one group.
NG_PORTABLE FilterWeights filter_weights(NG_REF(Convolution) op, int channels, int filter) {
  const Index taps = op.size.height * op.size.width;
  const int filters = op.filters / op.groups;
  const FilterWeights usual = {filter * taps * channels, taps, 1};
  const FilterWeights turned = {((Index)(filter / filters) * filters * channels + filter % filters + 1) * taps - 1,
                                filters * taps, -1};
  return op.transposed ? turned : usual;
}

NG_PORTABLE Index weight_index(NG_REF(FilterWeights) filter, int channel, int tap) {
  return filter.first + channel * filter.channel_stride + tap * filter.tap_stride;
}

/// A BatchNorm's parameters.
NG_STRUCT(ChannelNorm) {
  Pack scale, bias, mean, inverse_deviation;
};

NG_PORTABLE ChannelNorm channel_norm(NG_ANY(Operands) in, int c) {
  const ChannelNorm norm = {parameter_pack(in, 0, c), parameter_pack(in, 1, c), parameter_pack(in, 2, c),
                            inverse_sqrt(parameter_pack(in, 3, c) + BatchNorm::kEpsilon)};
  return norm;
}

NG_PORTABLE Pack standardized(ChannelNorm norm, Pack v) {
  return (v - norm.mean) * norm.inverse_deviation;
}

#ifdef __cplusplus
// NOLINTEND(modernize-*)
}  // namespace nightglass::ops
#endif
