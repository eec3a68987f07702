#include "passes/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/errors.h"
#include "passes/rewrite.h"

namespace nightglass::passes {
namespace {

/// `ops::weight_scale` of one filter in the graph's order, [channel][tap], where neighbours are `taps` apart.
float filter_scale(std::span<const float> filter, std::size_t taps) {
  // Magnitudes have the order of their bits, and only a maximum of integers is vectorised.
  std::int32_t largest = 0;
  const auto take = [&](float value) { largest = std::max(largest, std::bit_cast<std::int32_t>(std::abs(value))); };
  for (const float weight : filter) take(weight);
  for (std::size_t i = taps; i < filter.size(); ++i) take(filter[i] + filter[i - taps]);
  for (std::size_t tap = 1; tap < taps; ++tap) take(filter[tap] + filter[filter.size() - taps + tap - 1]);
  const auto magnitude = std::bit_cast<float>(largest);
  return ops::weight_scale({&magnitude, 1});
}

/// Other engines add the bias as an int32, in steps of the products. It must fit, also if the weights are all but zero.
float least_scale(float bias, ops::Quantization input) {
  return std::abs(bias) / input.scale * 0x1p-30F;
}

void rescale_kernel(Graph& graph, Node& node, const Calibration::Convolution& settings) {
  const auto& op = std::get<ops::Convolution>(node.op);
  const ParameterId kernel = node.parameters[0];
  const std::size_t columns = graph.parameters[kernel].columns;
  const std::size_t taps = std::size_t{1} * op.size.width * op.size.height;
  const std::size_t group_filters = op.filters / op.groups;

  const auto rescaled = [=, inputs = settings.input_factors, outputs = settings.output_factors](
                            const Graph& owner, std::size_t filter, std::span<float> out) {
    owner.read(kernel, filter, out);
    std::vector<float> factors;
    for (; !out.empty(); out = out.subspan(columns), ++filter) {
      if (factors.empty() || filter % group_filters == 0) {
        factors.assign(columns, 1);
        for (std::size_t c = 0; c < columns / taps && !inputs.empty(); ++c)
          std::fill_n(&factors[c * taps], taps, inputs[filter / group_filters * (columns / taps) + c]);
      }
      const float inverse = outputs.empty() ? 1 : 1 / outputs[filter];
      for (std::size_t i = 0; i < columns; ++i) out[i] *= factors[i] * inverse;
    }
  };
  node.parameters[0] = graph.add_parameter({graph.parameters[kernel].rows, columns, rescaled});
}

void adjust_bias(Graph& graph, Node& node, const Calibration::Convolution& settings) {
  const ParameterId bias = node.parameters[1];
  const std::size_t columns = graph.parameters[bias].columns;
  const auto adjusted = [=, factors = settings.output_factors,
                         corrections = settings.input ? settings.bias_corrections : std::vector<float>()](
                            const Graph& owner, std::size_t first_row, std::span<float> out) {
    owner.read(bias, first_row, out);
    for (std::size_t filter = first_row * columns; float& value : out) {
      if (!factors.empty()) value /= factors[filter];
      if (!corrections.empty()) value += corrections[filter];
      ++filter;
    }
  };
  node.parameters[1] = graph.add_parameter({graph.parameters[bias].rows, columns, adjusted});
}

bool fits(const Calibration::Convolution& settings, const Graph& graph, const Node& node) {
  const auto& op = std::get<ops::Convolution>(node.op);
  const auto has = [](const std::vector<float>& values, int count) {
    return values.empty() || std::ssize(values) == count;
  };
  return settings.layer == node.layer && (op.groups == 1 || !settings.input) &&
         has(settings.input_factors, graph.shapes[node.inputs[0]].channels) &&
         has(settings.output_factors, op.filters) && has(settings.bias_corrections, op.filters);
}

}  // namespace

void quantize_convolution(Graph& graph, Node& node, ops::Quantization input) {
  auto& op = std::get<ops::Convolution>(node.op);
  op.quantization = input;
  const ParameterId kernel = node.parameters[0];
  const ParameterId bias = node.parameters[1];
  const std::size_t filters = op.filters;
  const std::size_t columns = graph.parameters[kernel].columns;
  const std::size_t taps = std::size_t{1} * op.size.width * op.size.height;
  const auto scale_of = [=](std::span<const float> filter, float its_bias) {
    return std::max(filter_scale(filter, taps), least_scale(its_bias, input));
  };

  const auto rounded = [=](const Graph& owner, std::size_t filter, std::span<float> out) {
    const std::vector<float> biases = owner.read(bias);
    owner.read(kernel, filter, out);
    for (; !out.empty(); out = out.subspan(columns)) {
      const float scale = scale_of(out.first(columns), biases[filter++]);
      const float inverse = 1 / scale;
      for (float& weight : out.first(columns)) weight = static_cast<float>(ops::weight_level(weight, inverse)) * scale;
    }
  };
  const auto scales = [=](const Graph& owner, std::size_t first_row, std::span<float> out) {
    constexpr std::size_t kFiltersAtOnce = 32;
    const std::vector<float> biases = owner.read(bias);
    std::vector<float> rows;
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (i % kFiltersAtOnce == 0) {
        rows.resize(std::min(kFiltersAtOnce, out.size() - i) * columns);
        owner.read(kernel, first_row + i, rows);
      }
      out[i] = scale_of(std::span(rows).subspan(i % kFiltersAtOnce * columns, columns), biases[first_row + i]);
    }
  };
  node.parameters[0] = graph.add_parameter({filters, columns, rounded});
  node.parameters.push_back(graph.add_parameter({filters, 1, scales}));
}

std::vector<std::size_t> convolution_nodes(const Graph& graph) {
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    if (std::holds_alternative<ops::Convolution>(graph.nodes[i].op)) places.push_back(i);
  }
  std::ranges::sort(places, {}, [&](std::size_t i) { return std::pair(graph.nodes[i].layer, i); });
  return places;
}

void apply_calibration(Graph& graph, const Calibration& calibration) {
  const std::vector<std::size_t> places = convolution_nodes(graph);
  const auto fits_place = [&](const Calibration::Convolution& settings, std::size_t place) {
    return fits(settings, graph, graph.nodes[place]);
  };
  if (!std::ranges::equal(calibration.convolutions, places, fits_place))
    fail<InputError>("{}: has other layers than the network. Run `nightglass quantize` again", calibration.name);

  for (std::size_t i = 0; i < places.size(); ++i) {
    const Calibration::Convolution& settings = calibration.convolutions[i];
    Node& node = graph.nodes[places[i]];
    if (!settings.input_factors.empty() || !settings.output_factors.empty()) rescale_kernel(graph, node, settings);
    adjust_bias(graph, node, settings);
    if (settings.input) quantize_convolution(graph, node, settings.input);
  }
}

Calibration made_up_calibration(Graph graph) {
  constexpr ops::Quantization kActivations{1.F / 16, 64};
  prune(graph);
  Calibration calibration{"the made-up calibration"};
  for (const std::size_t place : convolution_nodes(graph)) {
    const Node& node = graph.nodes[place];
    Calibration::Convolution& settings = calibration.convolutions.emplace_back(Calibration::Convolution{node.layer});
    if (std::get<ops::Convolution>(node.op).groups == 1)
      settings.input = node.inputs[0] == Graph::kInput ? ops::kPixelQuantization : kActivations;
  }
  return calibration;
}

double convolution_products(const Graph& graph, const Node& node) {
  const int pooled = std::get<ops::Convolution>(node.op).epilogue.pool ? 4 : 1;
  return static_cast<double>(graph.parameters[node.parameters[0]].size()) *
         static_cast<double>(pooled * pixels(graph.shapes[node.output]));
}

double int8_share(const Graph& graph) {
  double all = 0;
  double in_int8 = 0;
  for (const std::size_t place : convolution_nodes(graph)) {
    const Node& node = graph.nodes[place];
    all += convolution_products(graph, node);
    if (std::get<ops::Convolution>(node.op).quantization) in_int8 += convolution_products(graph, node);
  }
  return all > 0 ? in_int8 / all : 0;
}

}  // namespace nightglass::passes
