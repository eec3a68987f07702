// What each section but the heads adds to the graph. Nothing is fused here.

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/errors.h"
#include "base/limits.h"
#include "formats/network_builder.h"
#include "formats/text.h"
#include "formats/vocabulary.h"
#include "ops/reductions.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;
using Kind = StoredArray::Kind;
using Transposed = StoredArray::Transposed;

/// In the order of ops::Activation, then an alias, then in the order of ops::NormalizeChannels::Kind.
constexpr std::array kActivations{"linear"sv,
                                  "relu"sv,
                                  "relu6"sv,
                                  "leaky"sv,
                                  "relie"sv,
                                  "ramp"sv,
                                  "elu"sv,
                                  "selu"sv,
                                  "swish"sv,
                                  "mish"sv,
                                  "hard_mish"sv,
                                  "logistic"sv,
                                  "loggy"sv,
                                  "tanh"sv,
                                  "hardtan"sv,
                                  "lhtan"sv,
                                  "plse"sv,
                                  "stair"sv,
                                  "gelu"sv,
                                  "revleaky"sv,
                                  "normalize_channels"sv,
                                  "normalize_channels_softmax"sv,
                                  "normalize_channels_softmax_maxval"sv};
constexpr std::size_t kRevleaky = static_cast<std::size_t>(ops::Activation::gelu) + 1;
static_assert(kActivations[kRevleaky] == "revleaky");

void activate(LayerBuilder& layer) {
  const Section& section = layer.section();
  const std::string_view name = section.text("activation");
  if (const std::string_view why = vocabulary::why_activation_is_refused(name); !why.empty()) {
    section.reject("activation", fmt::format("activation={} {}", name, why));
  }
  const std::size_t index = section.choice("activation", kActivations);
  if (index > kRevleaky) {
    if (section.name() != "convolutional") {
      section.reject("activation", fmt::format("activation={} works only in [convolutional]", kActivations[index]));
    }
    layer.apply(ops::NormalizeChannels{static_cast<ops::NormalizeChannels::Kind>(index - kRevleaky - 1)});
  } else if (index > 0) {
    layer.apply(ops::Activate{index == kRevleaky ? ops::Activation::leaky : static_cast<ops::Activation>(index)});
  }
}

Size strides(Section& section) {
  const auto along = [&](std::string_view key) {
    return section.integer(section.integer(key) > 0 ? key : "stride", 1, limits::kWindowStep);
  };
  return {along("stride_x"), along("stride_y")};
}

std::string describe_window(int size, Size stride) {
  if (stride.width == stride.height) return fmt::format("{0}x{0}/{1}", size, stride.width);
  return fmt::format("{0}x{0}/{1}x{2}", size, stride.width, stride.height);
}

double count(const Shape& shape) {
  return static_cast<double>(elements(shape));
}

/// In the order that ops::BatchNorm takes them.
std::vector<ParameterId> stored_batch_norm(LayerBuilder& layer, int channels, ParameterId bias) {
  const ParameterId scale = layer.stored(Kind::scale, 1, channels, 1);
  const ParameterId mean = layer.stored(Kind::mean, 1, channels);
  return {scale, bias, mean, layer.stored(Kind::variance, 1, channels)};
}

struct FilterParameters {
  std::vector<ParameterId> convolution;
  std::vector<ParameterId> batch_norm{};  ///< Empty without one.
};

FilterParameters filter_parameters(ParameterId kernel, ParameterId bias, std::vector<ParameterId> batch_norm) {
  if (batch_norm.empty()) return {{kernel, bias}};
  return {{kernel}, std::move(batch_norm)};
}

void convolve(LayerBuilder& layer, const ops::Convolution& op, const FilterParameters& parameters) {
  layer.apply(op, parameters.convolution);
  if (!parameters.batch_norm.empty()) layer.apply(ops::BatchNorm{}, parameters.batch_norm);
}

/// The low-pass filter that an antialiased layer ends with, which takes over its stride.
void blur(LayerBuilder& layer, Size stride) {
  const bool box = layer.section().integer("antialiasing") == 2;
  std::vector<float> taps(4, 0.25F);
  if (!box) taps = {0.0625F, 0.125F, 0.0625F, 0.125F, 0.25F, 0.125F, 0.0625F, 0.125F, 0.0625F};
  const int channels = layer.shape().channels;
  const int size = box ? 2 : 3;
  const auto repeat = [taps](const Graph&, std::size_t, std::span<float> out) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = taps[i % taps.size()];
  };
  const ParameterId kernel =
      layer.network().graph.add_parameter({static_cast<std::size_t>(channels), taps.size(), repeat});
  layer.apply(ops::Convolution{channels, {size, size}, stride, box ? 0 : 1, 1, channels},
              {kernel, layer.filled(1, channels, 0)});
}

FilterParameters shared_parameters(LayerBuilder& layer, const ops::Convolution& op, std::size_t columns) {
  const int owner = layer.reference("share_index");
  const Graph& graph = layer.network().graph;
  const auto first = std::ranges::find_if(graph.nodes, [&](const Node& node) {
    return node.layer == owner && std::holds_alternative<ops::Convolution>(node.op);
  });
  const auto matches = [&](const Node& node) {
    const auto& other = std::get<ops::Convolution>(node.op);
    return other.filters == op.filters && other.size.width == op.size.width && other.groups == op.groups &&
           graph.parameters[node.parameters[0]].columns == columns;
  };
  if (layer.network().layers[owner].section != "convolutional" || !matches(*first)) {
    layer.section().reject("share_index", fmt::format("share_index refers to layer {} (line {}); expected a "
                                                      "convolution with the same filters, size, groups and channels",
                                                      owner, layer.network().cfg.layers[owner].line()));
  }
  if (first->parameters.size() == 2) return {first->parameters};
  return {first->parameters, std::next(first)->parameters};
}

FilterParameters convolution_parameters(LayerBuilder& layer, const ops::Convolution& op) {
  Section& section = layer.section();
  const std::size_t columns =
      static_cast<std::size_t>(layer.shape().channels / op.groups) * op.size.width * op.size.height;
  if (section.has("share_index")) return shared_parameters(layer, op, columns);
  const ParameterId bias = layer.stored(Kind::bias, 1, op.filters);
  std::vector<ParameterId> batch_norm;
  if (section.flag("batch_normalize") || section.flag("cbn")) batch_norm = stored_batch_norm(layer, op.filters, bias);
  const Transposed transposed = section.flag("flipped") ? Transposed::yes : Transposed::no;
  return filter_parameters(layer.stored(Kind::weights, op.filters, columns, 0, transposed), bias, batch_norm);
}

/// Whether a later route, shortcut, scale_channels or sam reads this layer.
bool is_joined(LayerBuilder& layer) {
  std::vector<Section>& sections = layer.network().cfg.layers;
  for (int later = layer.number() + 1; later < std::ssize(sections); ++later) {
    Section& section = sections[later];
    if (!section.has("from") && !section.has("layers")) continue;
    if (section.has("from") && later == layer.number() + 1) return true;
    for (const int source : section.integers(section.has("from") ? "from" : "layers")) {
      if ((source < 0 ? later + source : source) == layer.number()) return true;
    }
  }
  return false;
}

void convolutional(LayerBuilder& layer) {
  Section& section = layer.section();
  if (section.flag("coordconv")) section.reject("coordconv", "coordconv is not supported");
  const int size = section.integer("size", 1, limits::kWindowStep);
  const int padding = section.flag("pad") ? size / 2 : section.integer("padding", 0, limits::kWindowStep);
  const int dilation = size == 1 ? 1 : section.integer("dilation", 1, limits::kWindowStep);
  if (dilation > 1 && 2 * padding != size - 1) {
    section.reject("dilation", fmt::format("dilation={} needs an odd size and pad=1; found size {} and padding {}",
                                           dilation, size, padding));
  }
  const Size stride = strides(section);
  const bool blurred = section.flag("antialiasing");
  const bool binary = section.flag("xnor");
  const int groups = binary ? 1 : std::max(1, section.integer("groups"));
  ops::Convolution op{
      section.integer("filters", 1), {size, size}, stride, padding * dilation, dilation, groups, binary};
  if (blurred) op.stride = {1, 1};

  const FilterParameters parameters = convolution_parameters(layer, op);
  const double taps = static_cast<double>(layer.shape().channels) / groups * size * size;
  if (binary) layer.apply(ops::Sign{std::exchange(op.padding, 0)});
  convolve(layer, op, parameters);
  const double flops = 2 * taps * count(layer.shape()) / (binary ? 32 : 1);
  if (!(binary && section.flag("bin_output")) || is_joined(layer)) activate(layer);
  if (blurred) blur(layer, stride);

  std::string details = fmt::format("{} {} {}", op.filters, describe_window(size, stride), section.text("activation"));
  if (groups > 1) details += fmt::format(", {} groups", groups);
  if (dilation > 1) details += fmt::format(", dilation {}", dilation);
  layer.finish(details + (binary ? ", xnor" : ""), flops);
}

void connected(LayerBuilder& layer) {
  const int outputs = layer.section().integer("output", 1);
  const Shape in = layer.shape();
  const ParameterId bias = layer.stored(Kind::bias, 1, outputs);
  const ParameterId kernel = layer.stored(Kind::weights, outputs, elements(in), 0, Transposed::if_file_is);
  std::vector<ParameterId> batch_norm;
  if (layer.section().flag("batch_normalize")) batch_norm = stored_batch_norm(layer, outputs, bias);
  convolve(layer, {outputs, {in.width, in.height}}, filter_parameters(kernel, bias, batch_norm));
  activate(layer);
  layer.finish(fmt::format("{} {}", outputs, layer.section().text("activation")));
}

void local(LayerBuilder& layer) {
  Section& section = layer.section();
  ops::LocalConvolution op{section.integer("filters", 1), section.integer("size", 1, limits::kWindowStep),
                           section.integer("stride", 1, limits::kWindowStep),
                           section.integer("pad", 0, limits::kWindowStep)};
  if (op.padding > 0 && 2 * op.padding != op.size - 1) {
    section.reject("pad", fmt::format("in [local], pad={} is the width of the border and needs size={}; found size={}",
                                      op.padding, 2 * op.padding + 1, op.size));
  }
  const auto along = [&](int extent) {
    const int room = extent + 2 * op.padding - op.size;
    return room < 0 ? 0 : room / op.stride + 1;
  };
  const Shape in = layer.shape();
  op.output = {along(in.width), along(in.height)};
  const Shape out = output_shape(op, std::array{in});
  const ParameterId bias = layer.stored(Kind::bias, op.filters, pixels(out));
  layer.apply(
      op,
      {layer.stored(Kind::weights, elements(out), static_cast<std::size_t>(in.channels) * op.size * op.size), bias});
  activate(layer);
  layer.finish(fmt::format("{} {} {}", op.filters, describe_window(op.size, {op.stride, op.stride}),
                           section.text("activation")));
}

void pool(LayerBuilder& layer) {
  Section& section = layer.section();
  const int size = section.integer(section.has("size") ? "size" : "stride", 1, limits::kWindowStep);
  const double taps = static_cast<double>(size) * size;
  if (section.flag("maxpool_depth")) {
    const double flops = taps * count(layer.shape());
    layer.apply(ops::ChannelMax{section.integer("out_channels", 1)});
    return layer.finish("across channels", flops);
  }
  const Size stride = strides(section);
  const bool blurred = section.flag("antialiasing");
  layer.apply(ops::Pool{section.name() == "maxpool" ? ops::Pool::Kind::max : ops::Pool::Kind::average, size,
                        blurred ? Size{1, 1} : stride, section.has("padding") ? section.integer("padding") : size - 1});
  const double flops = taps * count(layer.shape());
  if (blurred) blur(layer, stride);
  layer.finish(describe_window(size, stride), flops);
}

void avgpool(LayerBuilder& layer) {
  layer.apply(ops::GlobalAverage{});
  layer.finish("");
}

void route(LayerBuilder& layer) {
  Section& section = layer.section();
  const std::vector<int> sources = layer.references("layers");
  const int groups = section.integer("groups", 1);
  const int group = section.integer("group_id", 0, groups - 1);
  std::vector<TensorId> parts;
  for (const int source : sources) {
    layer.continue_from(layer.output_of(source));
    const int channels = layer.shape().channels;
    if (channels % groups != 0) {
      section.reject("groups",
                     fmt::format("groups={} must divide the {} channels of layer {}", groups, channels, source));
    }
    if (groups > 1) layer.apply(ops::Slice{channels / groups * group, channels / groups});
    parts.push_back(layer.tensor());
  }
  if (parts.size() > 1) layer.combine(ops::Concat{}, parts);
  layer.finish(join(sources, ", ") + (groups > 1 ? fmt::format(", part {} of {}", group + 1, groups) : ""));
}

using Normalization = ops::ShortcutFactors::Normalization;

/// One operand's factor for each channel. Training computes them on the device, since the weights change.
ParameterId shortcut_factors(LayerBuilder& layer, const ops::ShortcutFactors& op, ParameterId weights) {
  Graph& graph = layer.network().graph;
  if (layer.network().controls) {
    const ParameterId factors = layer.filled(1, op.count, 0);
    graph.add(op, {}, {weights, factors}, layer.number());
    return factors;
  }
  const auto source = [op, weights](const Graph& owner, std::size_t, std::span<float> out) {
    const std::vector<float> values = owner.read(weights);
    for (int c = 0; c < op.count; ++c)
      out[c] = ops::shortcut_factor(op, ops::shortcut_column(op, &values[c % op.columns]));
  };
  return graph.add_parameter({1, static_cast<std::size_t>(op.count), source});
}

/// A factor [channels] for the input and for each source, or none if the shortcut has no weights.
std::vector<ParameterId> shortcut_weights(LayerBuilder& layer, std::size_t operands) {
  const Section& section = layer.section();
  constexpr std::array kTypes{"none"sv, "per_channel"sv, "per_feature"sv, "per_layer"sv};
  const std::string_view type = kTypes[section.choice("weights_type", kTypes)];
  if (type == "none") return {};
  constexpr std::array kNames{"none"sv, "relu"sv, "avg_relu"sv, "softmax"sv};
  constexpr std::array kKinds{Normalization::none, Normalization::relu, Normalization::relu, Normalization::softmax};
  const Normalization normalization = kKinds[section.choice("weights_normalization", kNames)];

  const int channels = layer.shape().channels;
  ops::ShortcutFactors op{{channels}, normalization, static_cast<int>(operands), type == "per_channel" ? channels : 1};
  const ParameterId weights = layer.stored(Kind::weights, operands, op.columns, 1);
  std::vector<ParameterId> factors;
  for (; op.operand < op.operands; ++op.operand) factors.push_back(shortcut_factors(layer, op, weights));
  return factors;
}

void shortcut(LayerBuilder& layer) {
  const std::vector<int> sources = layer.references("from");
  const std::vector<ParameterId> factors = shortcut_weights(layer, sources.size() + 1);
  const bool weighted = !factors.empty();
  for (std::size_t i = 0; i < sources.size(); ++i) {
    std::vector<ParameterId> parameters;
    if (weighted) parameters = {i == 0 ? factors[0] : layer.filled(1, layer.shape().channels, 1), factors[i + 1]};
    layer.combine(ops::Add{weighted}, {layer.tensor(), layer.output_of(sources[i])}, std::move(parameters));
  }
  activate(layer);
  layer.finish(
      fmt::format("{} {}{}", join(sources, ", "), layer.section().text("activation"), weighted ? ", weighted" : ""),
      count(layer.shape()) * static_cast<double>(sources.size()) * (weighted ? 2 : 1));
}

/// `[scale_channels]` and `[sam]`
void multiply(LayerBuilder& layer) {
  const int source = layer.reference("from");
  const Shape scaled = layer.shape(layer.output_of(source));
  Shape needed = scaled;
  if (layer.section().name() == "scale_channels") {
    needed = layer.section().flag("scale_wh") ? Shape{1, scaled.height, scaled.width} : Shape{scaled.channels, 1, 1};
  }
  if (layer.shape() != needed) {
    fail<ShapeError>("it gets {} and needs {} to scale the {} of layer {}", describe(layer.shape()), describe(needed),
                     describe(scaled), source);
  }
  layer.combine(ops::Multiply{}, {layer.tensor(), layer.output_of(source)});
  activate(layer);
  layer.finish(std::to_string(source));
}

void upsample(LayerBuilder& layer) {
  const int stride = layer.section().integer("stride");
  const float scale = layer.section().real("scale");
  layer.apply(stride < 0 ? Operation(ops::Downsample{-stride, scale}) : ops::Upsample{stride, scale});
  layer.finish(fmt::format("{}{}", stride < 0 ? "/" : "x", std::abs(stride)));
}

void reorg(LayerBuilder& layer) {
  Section& section = layer.section();
  const ops::Reorg op{section.integer("stride", 1), section.flag("reverse"), section.name() == "reorg"};
  layer.apply(op);
  layer.finish(fmt::format("{}{}", op.reverse ? "x" : "/", op.stride));
}

void crop(LayerBuilder& layer) {
  Section& section = layer.section();
  const Size size{section.integer("crop_width", 1), section.integer("crop_height", 1)};
  layer.apply(ops::Crop{size, !section.flag("noadjust")});
  layer.finish(fmt::format("{}x{}", size.width, size.height));
}

void batchnorm(LayerBuilder& layer) {
  const int channels = layer.shape().channels;
  layer.apply(ops::BatchNorm{}, stored_batch_norm(layer, channels, layer.stored(Kind::bias, 1, channels)));
  layer.finish("");
}

void activation(LayerBuilder& layer) {
  activate(layer);
  layer.finish(std::string(layer.section().text("activation")));
}

void softmax(LayerBuilder& layer) {
  Section& section = layer.section();
  const ops::Softmax op{section.integer("groups", 1), section.real("temperature"), section.has("tree")};
  if (op.temperature == 0) section.reject("temperature", "found temperature=0; expected a number to divide by");
  std::vector<ParameterId> table;
  if (op.tree) {
    Parameter tree = constant_parameter(read_class_tree(layer, elements(layer.shape())));
    table.push_back(layer.network().graph.add_parameter(std::move(tree)));
  }
  layer.apply(op, table);
  layer.finish(op.tree ? "tree" : (op.groups > 1 ? fmt::format("{} groups", op.groups) : ""));
}

void implicit(LayerBuilder& layer) {
  const Shape shape{layer.section().integer("filters", 1), layer.section().integer("atoms", 1), 1};
  layer.combine(ops::Constant{shape}, {}, {layer.stored(Kind::weights, shape.channels, shape.height)});
  layer.finish("");
}

void dropout(LayerBuilder& layer) {
  if (const auto controls = layer.network().controls) {
    const float probability = layer.section().real("probability");
    if (!(probability >= 0 && probability < 1)) {
      layer.section().reject("probability",
                             fmt::format("found probability={}; expected 0 or more, and below 1", probability));
    }
    if (probability > 0)
      layer.apply(ops::Dropout{probability, static_cast<std::uint32_t>(layer.number())}, {*controls});
  }
  layer.finish("");
}

void identity(LayerBuilder& layer) {
  layer.finish("");
}

struct LayerKind {
  std::string_view section;
  void (*build)(LayerBuilder&);
};

constexpr auto kLayerKinds = std::to_array<LayerKind>({
    {"convolutional", convolutional},
    {"connected", connected},
    {"local", local},
    {"maxpool", pool},
    {"local_avgpool", pool},
    {"avgpool", avgpool},
    {"route", route},
    {"shortcut", shortcut},
    {"scale_channels", multiply},
    {"sam", multiply},
    {"upsample", upsample},
    {"reorg", reorg},
    {"reorg3d", reorg},
    {"crop", crop},
    {"batchnorm", batchnorm},
    {"activation", activation},
    {"softmax", softmax},
    {"implicit", implicit},
    {"dropout", dropout},
    {"empty", identity},
    {"cost", identity},
    {"yolo", build_head},
    {"Gaussian_yolo", build_head},
    {"region", build_head},
    {"detection", build_head},
});

}  // namespace

void build_layer(LayerBuilder& layer) {
  std::ranges::find(kLayerKinds, layer.section().name(), &LayerKind::section)->build(layer);
}

}  // namespace nightglass
