// Each operation of ops/evaluate.h in ONNX's operators.

#include "onnx/layers.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "onnx/heads.h"
#include "passes/rewrite.h"
#include "passes/tensor_types.h"

namespace nightglass::onnx {
namespace {

constexpr int kChannels = 1;
constexpr int kRows = 2;
constexpr int kColumns = 3;

/// What a node reads.
struct Operands {
  const Graph& graph;
  const Node& node;
  const std::vector<Value>& tensors;  ///< By TensorId.
  const std::vector<passes::TensorType>& stored;

  Builder& builder() const { return *tensors[Graph::kInput].graph; }
  const Value& input(std::size_t i = 0) const { return tensors[node.inputs[i]]; }
  const Shape& shape(std::size_t i = 0) const { return graph.shapes[node.inputs[i]]; }
  const Shape& output() const { return graph.shapes[node.output]; }
  std::vector<float> values(std::size_t i) const { return graph.read(node.parameters[i]); }
  Value parameter(std::size_t i, const Integers& shape) const { return builder().floats(values(i), shape); }
  Value per_channel(const std::vector<float>& values) const {
    return builder().floats(values, {1, output().channels, 1, 1});
  }
};

Integers extents(const Shape& shape) {
  return {shape.channels, shape.height, shape.width};
}

Integers extents(Size size) {
  return {size.height, size.width};
}

Value with_border(const Value& x, int border) {
  return border == 0 ? x : x.pad({0, 0, border, border}, {0, 0, border, border});
}

Value repeat_pixels(const Value& x, int times) {
  const auto factor = static_cast<float>(times);
  return x.apply("Resize", {{}, x.graph->floats(std::vector{1.F, 1.F, factor, factor}, {4})},
                 {{"mode", "nearest"}, {"nearest_mode", "floor"}, {"coordinate_transformation_mode", "asymmetric"}});
}

/// From 0 at `low` to 1 at `high`, and a shallow slope beyond them.
Value ramp_with_tails(const Value& x, float low, float high, float slope) {
  const Value inside = x.clip(low, high);
  return (inside - low) * (1 / (high - low)) + (x - inside) * slope;
}

Value translate(const ops::Activate& op, const Operands& in) {
  using enum ops::Activation;
  const Value& x = in.input();
  switch (op.activation) {
    case linear:
      break;
    case relu:
      return x.apply("Relu");
    case relu6:
      return x.clip(0, 6);
    case leaky:
      return x.apply("LeakyRelu", {}, {{"alpha", 0.1F}});
    case relie:
      return x.apply("LeakyRelu", {}, {{"alpha", 0.01F}});
    case ramp:
      return x.apply("Relu") + x * 0.1F;
    case elu:
      return x.apply("Elu");
    case selu:
      return x.apply("Selu", {}, {{"alpha", 1.6732F}, {"gamma", 1.0507F}});
    case swish:
      return x * x.apply("Sigmoid");
    case mish:
      return x * x.apply("Softplus").apply("Tanh");
    case hard_mish:
      return x * x.apply("HardSigmoid", {}, {{"alpha", 0.5F}, {"beta", 1.F}});
    case logistic:
      return x.apply("Sigmoid");
    case loggy:
      return x.apply("Sigmoid") * 2 - 1;
    case tanh:
      return x.apply("Tanh");
    case hardtan:
      return x.clip(-1, 1);
    case lhtan:
      return ramp_with_tails(x, 0, 1, 0.001F);
    case plse:
      return ramp_with_tails(x, -4, 4, 0.01F);
    case stair: {
      const Value half = (x * 0.5F).apply("Floor");
      return half + (x - half * 2 - 1).apply("Relu");
    }
    case gelu:
      return x * 0.5F * ((x * 0.797885F + x * x * x * 0.035677F).apply("Tanh") + 1);
  }
  return x;
}

/// To bytes and back.
Value rounded(const Value& x, ops::Quantization quantization) {
  const std::vector how{x.graph->scalar(quantization.scale),
                        x.graph->bytes(Type::uint8, std::string(1, static_cast<char>(quantization.zero_point)), {})};
  return x.apply("QuantizeLinear", how).apply("DequantizeLinear", how);
}

Value int8_kernel(const Operands& in, const Integers& shape) {
  const std::vector<float> weights = in.values(0);
  const std::vector<float> scales = in.values(2);
  const std::size_t columns = weights.size() / scales.size();
  std::string levels(weights.size(), 0);
  for (std::size_t i = 0; i < levels.size(); ++i)
    levels[i] = static_cast<char>(ops::weight_level(weights[i], 1 / scales[i / columns]));
  Builder& builder = in.builder();
  const Value zero_points = builder.bytes(Type::int8, std::string(scales.size(), 0), {shape[0]});
  return builder.bytes(Type::int8, std::move(levels), shape)
      .apply("DequantizeLinear", {builder.floats(scales, {shape[0]}), zero_points}, {{"axis", 0}});
}

Value translate(const ops::Convolution& op, const Operands& in) {
  const Integers shape{op.filters, in.shape().channels / op.groups, op.size.height, op.size.width};
  const Value kernel = op.quantization ? int8_kernel(in, shape) : in.parameter(0, shape);
  const bool rounds = op.quantization && !in.stored[in.node.inputs[0]].quantization;
  const Value x = rounds ? rounded(in.input(), op.quantization) : in.input();
  return x.apply("Conv", {kernel, in.parameter(1, {op.filters})},
                 {{"kernel_shape", extents(op.size)},
                  {"strides", extents(op.stride)},
                  {"pads", Integers(4, op.padding)},
                  {"dilations", Integers(2, op.dilation)},
                  {"group", op.groups}});
}

/// Each position's window is gathered into a column, and multiplied by that position's matrix.
Value translate(const ops::LocalConvolution& op, const Operands& in) {
  const std::int64_t channels = in.shape().channels;
  const std::int64_t positions = pixels(in.output());
  const std::int64_t taps = std::int64_t{op.size} * op.size;
  const std::int64_t height = in.shape().height + 2 * op.padding;
  const std::int64_t width = in.shape().width + 2 * op.padding;
  Integers windows;
  for (std::int64_t position = 0; position < positions; ++position) {
    const std::int64_t corner = (position / op.output.width * width + position % op.output.width) * op.stride;
    for (std::int64_t tap = 0; tap < taps; ++tap) windows.push_back(corner + tap / op.size * width + tap % op.size);
  }
  const Value columns = with_border(in.input(), op.padding)
                            .reshape({channels, height * width})
                            .gather(2, windows)
                            .reshape({channels, positions, taps})
                            .transpose({0, 2, 1, 3})
                            .reshape({positions, channels * taps, 1});
  const Value sums = in.parameter(0, {1, positions, op.filters, channels * taps}).apply("MatMul", {columns});
  return sums.transpose({0, 2, 1, 3}).reshape(extents(in.output())) +
         in.parameter(1, {1, op.filters, op.output.height, op.output.width});
}

/// One that has no convolution to be folded into.
Value translate(const ops::BatchNorm& /*op*/, const Operands& in) {
  std::vector<float> factors = in.values(0);
  std::vector<float> shifts = in.values(1);
  const std::vector<float> means = in.values(2);
  const std::vector<float> variances = in.values(3);
  for (std::size_t c = 0; c < factors.size(); ++c) {
    factors[c] /= std::sqrt(variances[c] + ops::BatchNorm::kEpsilon);
    shifts[c] -= means[c] * factors[c];
  }
  return in.input() * in.per_channel(factors) + in.per_channel(shifts);
}

Value translate(const ops::NormalizeChannels& op, const Operands& in) {
  using Kind = ops::NormalizeChannels::Kind;
  constexpr float kGuard = ops::NormalizeChannels::kGuard;
  if (op.kind == Kind::relu) {
    const Value positive = in.input().apply("Relu");
    return positive / (positive.sum_along(kChannels) + kGuard);
  }
  const Value largest = in.input().max_along(kChannels);
  const Value powers = (in.input() - largest).apply("Exp");
  const Value sum = powers.sum_along(kChannels);
  return powers / (op.kind == Kind::softmax ? sum + (largest * -1).apply("Exp") * kGuard : sum + kGuard);
}

Value translate(const ops::Sign& op, const Operands& in) {
  return (with_border(in.input(), op.border) > 0).cast(Type::float32) * 2 - 1;
}

Value translate(const ops::Pool& op, const Operands& in) {
  const int before = op.padding / 2;
  // Only what a window reaches, since engines are fastest with no padding at all.
  const auto after = [&](int from, int to, int stride) {
    return std::max(0, (to - 1) * stride + op.size - before - from);
  };
  const Integers pads{before, before, after(in.shape().height, in.output().height, op.stride.height),
                      after(in.shape().width, in.output().width, op.stride.width)};
  std::vector<Attribute> window{
      {"kernel_shape", Integers(2, op.size)}, {"strides", extents(op.stride)}, {"pads", pads}};
  if (op.kind == ops::Pool::Kind::max) return in.input().apply("MaxPool", {}, window);
  window.push_back({"count_include_pad", 0});
  return in.input().apply("AveragePool", {}, window);
}

Value translate(const ops::GlobalAverage& /*op*/, const Operands& in) {
  return in.input().apply("GlobalAveragePool");
}

Value translate(const ops::ChannelMax& op, const Operands& in) {
  const int channels = in.shape().channels;
  const int rounds = ceil_div(channels, op.channels);
  Value x = in.input();
  // A short last round is filled from the first, which changes no maximum.
  if (channels % op.channels != 0) x = concat(kChannels, {x, x.slice(kChannels, channels % op.channels, op.channels)});
  return x.reshape({rounds, elements(in.output())}).max_along(1).reshape(extents(in.output()));
}

/// Each pixel at the corner of a block of zeros.
Value spread_pixels(const Value& x, const Shape& to, int stride) {
  std::vector<float> corners(pixels(to));
  for (int y = 0; y < to.height; y += stride) {
    for (int at = 0; at < to.width; at += stride) corners[std::int64_t{y} * to.width + at] = 1;
  }
  return repeat_pixels(x, stride) * x.graph->floats(corners, {1, 1, to.height, to.width});
}

/// As ops::shortcut_source.
Value shortcut_source(Value source, Shape shape, const Shape& sum) {
  if (const int down = shape.width / sum.width; down > 1) {
    source = source.slice(kRows, 0, shape.height, down).slice(kColumns, 0, shape.width, down);
    shape = {shape.channels, ceil_div(shape.height, down), ceil_div(shape.width, down)};
  } else if (const int up = sum.width / shape.width; up > 1) {
    shape = {shape.channels, shape.height * up, shape.width * up};
    source = spread_pixels(source, shape, up);
  }
  const Integers have = batch_of(shape);
  const Integers need = batch_of(sum);
  const Integers none(4, 0);
  Integers missing = none;
  for (const int axis : {kChannels, kRows, kColumns}) {
    if (have[axis] > need[axis]) source = source.slice(axis, 0, need[axis]);
    missing[axis] = std::max<std::int64_t>(0, need[axis] - have[axis]);
  }
  return missing == none ? source : source.pad(none, missing);
}

Value translate(const ops::Add& op, const Operands& in) {
  const Value source = shortcut_source(in.input(1), in.shape(1), in.output());
  if (!op.weighted) return in.input() + source;
  return in.input() * in.per_channel(in.values(0)) + source * in.per_channel(in.values(1));
}

Value translate(const ops::Multiply& /*op*/, const Operands& in) {
  return in.input(1) * in.input(0);
}

Value translate(const ops::Upsample& op, const Operands& in) {
  return repeat_pixels(in.input() * op.scale, op.stride);
}

Value translate(const ops::Downsample& op, const Operands& in) {
  const Integers block(2, op.stride);
  return in.input().apply("AveragePool", {}, {{"kernel_shape", block}, {"strides", block}}) *
         (op.scale * static_cast<float>(op.stride * op.stride));
}

Value translate(const ops::Reorg& op, const Operands& in) {
  const std::int64_t s = op.stride;
  const std::vector<Attribute> block{{"blocksize", s}};
  if (op.reverse) return in.input().apply("DepthToSpace", {}, block);
  if (!op.yolov2_order) return in.input().apply("SpaceToDepth", {}, block);
  const auto [channels, height, width] = in.shape();
  const Value misread = in.input().reshape({channels / (s * s), height * s, width * s});
  return misread.apply("SpaceToDepth", {}, block).reshape(extents(in.output()));
}

Value translate(const ops::Crop& op, const Operands& in) {
  const int top = (in.shape().height - op.size.height) / 2;
  const int left = (in.shape().width - op.size.width) / 2;
  const Value centre = in.input().slice(kRows, top, top + op.size.height).slice(kColumns, left, left + op.size.width);
  return op.to_signed ? centre * 2 - 1 : centre;
}

Value translate(const ops::Softmax& op, const Operands& in) {
  const int count = in.output().channels;
  const Value logits = in.input() * (1 / op.temperature);
  const Value shares = op.tree ? tree_softmax(logits.reshape({1, count}), 1, in.values(0).data(), count)
                               : logits.reshape({op.groups, count / op.groups}).apply("Softmax", {}, {{"axis", 2}});
  return shares.reshape(extents(in.output()));
}

Value translate(const ops::Constant& op, const Operands& in) {
  const Value batch = in.tensors[Graph::kInput].apply("Shape").slice(0, 0, 1);
  const Value values = in.parameter(0, {1, op.shape.channels, op.shape.height, op.shape.width});
  return values.apply("Expand", {concat(0, {batch, in.builder().integers(extents(op.shape))})});
}

Value translate(const ops::Head& op, const Operands& in) {
  return activate_head({op, in.values(0), in.shape(), in.input()}).reshape(extents(in.output()));
}

Value translate(const ops::Copy& /*op*/, const Operands& in) {
  return in.input();
}

Value translate(const ops::Concat& /*op*/, const Operands& in) {
  std::vector<Value> parts(in.node.inputs.size());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = in.input(i);
  return concat(kChannels, parts);
}

Value translate(const ops::Slice& op, const Operands& in) {
  return in.input().slice(kChannels, op.first, op.first + op.channels);
}

/// The operations of training, and any new one until it has its translation.
template <class Op>
Value translate(const Op& /*op*/, const Operands& in) {
  fail<InputError>("layer {} needs the operation \"{}\", which cannot be exported to ONNX", in.node.layer,
                   operation_name(in.node.op));
}

/// The tensors that the devices keep in bytes. A shortcut reads those rounded, so the file must round them too.
std::vector<passes::TensorType> stored_types(Graph graph) {
  passes::fuse_epilogues(graph);
  return passes::tensor_types(graph, [](const ops::Convolution& op, const Shape& /*input*/) {
    return op.quantization ? ElementType::uint8 : ElementType::float32;
  });
}

}  // namespace

Integers batch_of(const Shape& shape) {
  return {kAnyBatch, shape.channels, shape.height, shape.width};
}

std::vector<Value> add_network(const Graph& graph, const Value& images) {
  std::vector<Value> tensors(graph.shapes.size());
  tensors[Graph::kInput] = images;
  const std::vector<passes::TensorType> stored = stored_types(graph);
  for (const Node& node : graph.nodes) {
    images.graph->enter(fmt::format("layer{}", node.layer));
    Value& result = tensors[node.output];
    result = std::visit([&](const auto& op) { return translate(op, {graph, node, tensors, stored}); }, node.op);
    if (const ops::Quantization bytes = stored[node.output].quantization) result = rounded(result, bytes);
  }
  std::vector<Value> outputs(graph.outputs.size());
  std::ranges::transform(graph.outputs, outputs.begin(), [&](TensorId id) { return tensors[id]; });
  return outputs;
}

}  // namespace nightglass::onnx
