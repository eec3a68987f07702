// Shape inference: each operation's rule. Arithmetic is in 64 bits, because the numbers come from a user's file.

#include <algorithm>
#include <cstdint>

#include "base/errors.h"
#include "base/limits.h"
#include "graph/graph.h"
#include "ops/head.h"

namespace nightglass {
namespace {

using Inputs = std::span<const Shape>;
using Wide = std::int64_t;

Shape checked(Wide channels, Wide height, Wide width) {
  if (channels < 1 || height < 1 || width < 1) {
    fail<ShapeError>("its output would be {}x{}x{} (channels x height x width), and each must be at least 1", channels,
                     height, width);
  }
  // Back ends pad the channels to whole blocks.
  constexpr double kWidestBlock = 16;
  const double padded = std::max(static_cast<double>(channels), kWidestBlock);
  if (padded * static_cast<double>(height) * static_cast<double>(width) > limits::kTensorElements) {
    fail<ShapeError>("its output would be {}x{}x{}, and the limit for one tensor is {} values", channels, height, width,
                     limits::kTensorElements);
  }
  return {static_cast<int>(channels), static_cast<int>(height), static_cast<int>(width)};
}

void require_range(const char* what, int value, int least, int most = limits::kWindowStep) {
  if (value < least || value > most) fail<ShapeError>("its {} is {}; expected {} to {}", what, value, least, most);
}

Wide slide(int extent, Wide window, Wide total_padding, int stride) {
  require_range("stride", stride, 1);
  if (extent + total_padding < window) {
    fail<ShapeError>("its window of {} does not fit into an input of {} with {} of padding", window, extent,
                     total_padding);
  }
  return (extent + total_padding - window) / stride + 1;
}

Shape rule(const ops::Convolution& op, Inputs in) {
  require_range("size", op.size.width, 1);
  require_range("size", op.size.height, 1);
  require_range("padding", op.padding, 0);
  require_range("dilation", op.dilation, 1);
  if (op.groups < 1 || in[0].channels % op.groups != 0 || op.filters % op.groups != 0) {
    fail<ShapeError>("groups={} must divide both its {} input channels and its {} filters", op.groups, in[0].channels,
                     op.filters);
  }
  const auto along = [&](int extent, int size, int stride) {
    return slide(extent, Wide{size - 1} * op.dilation + 1, 2 * Wide{op.padding}, stride) / (op.epilogue.pool ? 2 : 1);
  };
  return checked(op.filters, along(in[0].height, op.size.height, op.stride.height),
                 along(in[0].width, op.size.width, op.stride.width));
}

Shape rule(const ops::LocalConvolution& op, Inputs /*in*/) {
  require_range("size", op.size, 1);
  require_range("stride", op.stride, 1);
  require_range("padding", op.padding, 0);
  return checked(op.filters, op.output.height, op.output.width);
}

Shape rule(const ops::Sign& op, Inputs in) {
  require_range("padding", op.border, 0);
  return checked(in[0].channels, in[0].height + 2 * Wide{op.border}, in[0].width + 2 * Wide{op.border});
}

Shape rule(const ops::Pool& op, Inputs in) {
  require_range("size", op.size, 1);
  // More would leave windows with nothing in them.
  require_range("padding", op.padding, 0, 2 * (op.size - 1));
  return checked(in[0].channels, slide(in[0].height, op.size, op.padding, op.stride.height),
                 slide(in[0].width, op.size, op.padding, op.stride.width));
}

Shape rule(const ops::GlobalAverage& /*op*/, Inputs in) {
  return {in[0].channels, 1, 1};
}

Shape rule(const ops::ChannelMax& op, Inputs in) {
  require_range("number of output channels", op.channels, 1, in[0].channels);
  return {op.channels, in[0].height, in[0].width};
}

Shape rule(const ops::Add& /*op*/, Inputs in) {
  const auto ratio = [](int a, int b) { return std::max(1, a / b); };
  if (ratio(in[0].width, in[1].width) != ratio(in[0].height, in[1].height) ||
      ratio(in[1].width, in[0].width) != ratio(in[1].height, in[0].height)) {
    fail<ShapeError>("it adds {} to {}, whose heights and widths are not in the same ratio", describe(in[1]),
                     describe(in[0]));
  }
  return in[0];
}

Shape rule(const ops::Multiply& /*op*/, Inputs in) {
  const auto fits = [](int factor, int extent) { return factor == 1 || factor == extent; };
  if (!fits(in[0].channels, in[1].channels) || !fits(in[0].height, in[1].height) || !fits(in[0].width, in[1].width)) {
    fail<ShapeError>("it multiplies {} by {}, which do not match", describe(in[1]), describe(in[0]));
  }
  return in[1];
}

Shape rule(const ops::Upsample& op, Inputs in) {
  require_range("stride", op.stride, 1);
  return checked(in[0].channels, Wide{in[0].height} * op.stride, Wide{in[0].width} * op.stride);
}

Shape rule(const ops::Downsample& op, Inputs in) {
  require_range("stride", op.stride, 1);
  return checked(in[0].channels, in[0].height / op.stride, in[0].width / op.stride);
}

Shape rule(const ops::Reorg& op, Inputs in) {
  require_range("stride", op.stride, 1);
  const Wide s = op.stride;
  const auto [channels, height, width] = in[0];
  if ((op.reverse || op.yolov2_order) && channels % (s * s) != 0) {
    fail<ShapeError>("its {} input channels must be a multiple of {}, the square of its stride", channels, s * s);
  }
  if (op.reverse) return checked(channels / (s * s), height * s, width * s);
  if (height % s != 0 || width % s != 0) {
    fail<ShapeError>("the height and width of its input, {}, must be multiples of its stride, {}", describe(in[0]), s);
  }
  return checked(channels * s * s, height / s, width / s);
}

Shape rule(const ops::Crop& op, Inputs in) {
  require_range("height", op.size.height, 1, in[0].height);
  require_range("width", op.size.width, 1, in[0].width);
  return {in[0].channels, op.size.height, op.size.width};
}

Shape rule(const ops::Softmax& op, Inputs in) {
  if (!op.tree && (op.groups < 1 || elements(in[0]) % op.groups != 0)) {
    fail<ShapeError>("groups={} must divide its {} inputs", op.groups, elements(in[0]));
  }
  return checked(elements(in[0]), 1, 1);
}

Shape rule(const ops::Head& op, Inputs in) {
  static_assert(limits::kClasses <= 1 << 24, "tables hold their numbers as floats");
  require_range("number of classes", op.classes, 1, limits::kClasses);
  require_range("number of anchors", op.anchors, 1, limits::kAnchorsOfLayer);
  if (op.kind == ops::Head::Kind::detection) {
    require_range("side", op.side, 1);
    const Wide needed = Wide{op.side} * op.side * (op.classes + 5 * Wide{op.anchors});
    if (elements(in[0]) != needed) fail<ShapeError>("it gets {} values and needs {}", elements(in[0]), needed);
    return checked(needed, 1, 1);
  }
  const Wide needed = Wide{op.anchors} * ops::slot_fields(op);
  if (in[0].channels != needed) fail<ShapeError>("it gets {} channels and needs {}", in[0].channels, needed);
  return in[0];
}

Shape rule(const ops::Concat& /*op*/, Inputs in) {
  Wide channels = 0;
  for (const Shape& part : in) {
    if (part.height != in[0].height || part.width != in[0].width) {
      fail<ShapeError>("it joins {} and {}, whose heights and widths must agree", describe(in[0]), describe(part));
    }
    channels += part.channels;
  }
  return checked(channels, in[0].height, in[0].width);
}

Shape rule(const ops::Slice& op, Inputs in) {
  if (op.first < 0 || Wide{op.first} + op.channels > in[0].channels) {
    fail<ShapeError>("it takes {} channels from channel {} of {}", op.channels, op.first, describe(in[0]));
  }
  return checked(op.channels, in[0].height, in[0].width);
}

Shape rule(const OneOf<ops::Constant, ops::Embed> auto& op, Inputs /*in*/) {
  return checked(op.shape.channels, op.shape.height, op.shape.width);
}

Shape rule(const OneOf<ops::Interleave, ops::Reshape> auto& op, Inputs /*in*/) {
  return op.shape;
}

template <class Op>
Shape rule(const ops::Gradient<Op>& gradient, Inputs /*in*/) {
  return gradient.shape;
}

Shape rule(const ops::Reduction& /*op*/, Inputs /*in*/) {
  return {1, 1, 1};
}

Shape rule(const ops::Loss& /*op*/, Inputs in) {
  return in[0];
}

Shape rule(const OneOf<ops::BatchNorm, ops::Activate, ops::NormalizeChannels, ops::Copy, ops::Dropout> auto& /*op*/,
           Inputs in) {
  return in[0];
}

}  // namespace

Shape output_shape(const Operation& op, std::span<const Shape> inputs) {
  return std::visit([&](const auto& specific) { return rule(specific, inputs); }, op);
}

}  // namespace nightglass
