#include "formats/network.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "formats/network_builder.h"
#include "formats/text.h"

namespace nightglass {
namespace {

Shape input_shape(Section& net, std::optional<Size> size) {
  const bool has_image = net.integer("channels") > 0 && net.integer("height") > 0 && net.integer("width") > 0;
  if (!has_image && net.has("inputs")) {
    if (size) net.reject("inputs", "this network takes a flat input, so it cannot be given a size");
    return {net.integer("inputs", 1), 1, 1};
  }
  if (!size) size = Size{net.integer("width", 1), net.integer("height", 1)};
  return {net.integer("channels", 1), size->height, size->width};
}

Graph empty_graph(const Section& net, Shape input) {
  try {
    return Graph(input);
  } catch (const ShapeError& error) {
    net.reject("width", fmt::format("the input cannot be {}x{}: {}", input.width, input.height, error.what()));
  }
}

/// After an error, `network.layers` ends before the layer that caused it.
void add_layers(Network& network) {
  while (network.layers.size() < network.cfg.layers.size()) {
    LayerBuilder layer(network);
    build_layer(layer);
  }
}

/// The total stride, if the layers fit together with a square input of this side.
std::optional<int> try_side(const Cfg& cfg, int channels, int side) {
  try {
    Network network{Graph({channels, side, side}), cfg};
    add_layers(network);
    const Size stride = total_stride(network.graph);
    return std::max(stride.width, stride.height);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// "64 or 80", or nothing if `side` works or nothing near it does. Multiples of the total stride come first: sizes just
/// below one also fit, but only because layers round up.
std::string nearest_sides(const Cfg& cfg, int channels, int side) {
  constexpr int kLayersToTry = 100'000;
  const int reach = std::min(256, kLayersToTry / static_cast<int>(cfg.layers.size()));
  if (try_side(cfg, channels, side)) return "";
  for (int larger = side + 1; larger <= side + reach; ++larger) {
    const std::optional<int> stride = try_side(cfg, channels, larger);
    if (!stride) continue;
    std::vector<std::string> sides;
    for (const int multiple : {side / *stride * *stride, round_up(larger, *stride)}) {
      if (try_side(cfg, channels, multiple)) sides.push_back(std::to_string(multiple));
    }
    return sides.empty() ? std::to_string(larger) : join(sides, " or ");
  }
  return "";
}

/// Blames the input's size if another would do, and else the layer.
[[noreturn]] void fail_to_fit(const Network& network, bool size_was_given, const ShapeError& error) {
  const Section& net = network.cfg.net;
  const Section& section = network.cfg.layers[network.layers.size()];
  const Shape input = network.graph.shapes[Graph::kInput];
  std::vector<std::string> culprits;
  std::vector<std::string> remedies;
  std::string_view first_key;
  for (const auto& [key, side] : {std::pair{"width", input.width}, std::pair{"height", input.height}}) {
    const std::string sides = net.has(key) || size_was_given ? nearest_sides(network.cfg, input.channels, side) : "";
    if (sides.empty()) continue;
    if (first_key.empty()) first_key = key;
    culprits.push_back(fmt::format("{}={}", key, side));
    remedies.push_back(fmt::format("{} {}", key, sides));
  }
  const std::string layer = fmt::format("layer {} [{}]", network.layers.size(), section.name());
  if (culprits.empty()) section.reject("", fmt::format("{} cannot be built: {}", layer, error.what()));
  const std::string problem =
      fmt::format("with {}, {} on line {} does not fit: {}. The nearest sizes that work are {}",
                  join(culprits, " and "), layer, section.line(), error.what(), join(remedies, " and "));
  if (!size_was_given) net.reject(first_key, problem);
  fail<InputError>("{}: cannot run at the size {}x{}: {}", net.file(), input.width, input.height, problem);
}

/// Otherwise the grid overhangs the image, and boxes drift towards one corner.
void warn_of_uneven_size(Network& network) {
  const Shape input = network.graph.shapes[Graph::kInput];
  const auto check = [&](std::string_view key, int side, int stride) {
    if (side % stride == 0) return;
    network.cfg.net.warn(network.cfg.net.line_of(key),
                         fmt::format("a {} of {} is no multiple of the network's stride, {}, so boxes will be less "
                                     "exact. {} would be one",
                                     key, side, stride, round_up(side, stride)));
  };
  const Size stride = total_stride(network.graph);
  check("width", input.width, stride.width);
  check("height", input.height, stride.height);
}

void output_last_layer(Network& network) {
  Graph& graph = network.graph;
  TensorId& last = network.layer_outputs.back();
  if (last == Graph::kInput) last = graph.add(ops::Copy{}, {last}, {}, static_cast<int>(network.layers.size()) - 1);
  graph.outputs = {last};
  network.classes = pixels(graph.shapes[last]) == 1 ? graph.shapes[last].channels : 0;
  const Node& node = *std::ranges::find(graph.nodes, last, &Node::output);
  const auto* softmax = std::get_if<ops::Softmax>(&node.op);
  if (softmax != nullptr && softmax->tree) network.class_tree = graph.read(node.parameters[0]);
}

void build(Network& network, std::optional<Size> size, Use use) {
  Section& net = network.cfg.net;
  network.graph = empty_graph(net, input_shape(net, size));
  if (network.cfg.layers.empty()) net.reject("", "there are no layers after [net]. The file may be cut short");
  if (use == Use::training) {
    network.controls = network.graph.add_parameter(filled_parameter(1, sizeof(ops::Controls) / sizeof(float), 0));
  }
  network.letterbox = net.flag("letter_box");
  try {
    add_layers(network);
  } catch (const ShapeError& error) {
    fail_to_fit(network, size.has_value(), error);
  }
  if (network.graph.outputs.empty()) {
    output_last_layer(network);
  } else if (network.layers.back().section != "detection") {
    warn_of_uneven_size(network);
  }
}

}  // namespace

Size total_stride(const Graph& graph) {
  const auto along = [&](int Size::* axis) {
    std::vector<double> strides(graph.shapes.size(), 1);
    for (const Node& node : graph.nodes) {
      double stride = node.inputs.empty() ? 1 : strides[node.inputs[0]];
      if (const auto* op = std::get_if<ops::Convolution>(&node.op)) stride *= op->stride.*axis;
      if (const auto* op = std::get_if<ops::Pool>(&node.op)) stride *= op->stride.*axis;
      if (const auto* op = std::get_if<ops::Downsample>(&node.op)) stride *= op->stride;
      if (const auto* op = std::get_if<ops::Upsample>(&node.op)) stride /= op->stride;
      if (const auto* op = std::get_if<ops::Reorg>(&node.op)) stride *= std::pow(op->stride, op->reverse ? -1 : 1);
      strides[node.output] = stride;
    }
    return static_cast<int>(std::min(std::ranges::max(strides), 1e6));
  };
  return {along(&Size::width), along(&Size::height)};
}

Network read_network(const InputFile& cfg, std::optional<Size> size, Use use) {
  Network network{Graph({1, 1, 1}), read_cfg(cfg), cfg.name()};
  try {
    build(network, size, use);
  } catch (const InputError& error) {
    fail_with_warnings(error.what(), network.cfg);
  }
  network.warnings = network.cfg.warnings();
  return network;
}

}  // namespace nightglass
