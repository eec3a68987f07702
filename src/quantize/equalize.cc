#include "quantize/equalize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "passes/quantize.h"

namespace nightglass::calibration {
namespace {

/// f(s·x) = s·f(x) for any positive s.
bool is_homogeneous(ops::Activation activation) {
  using enum ops::Activation;
  return std::ranges::count(std::array{linear, relu, leaky, relie, ramp}, activation) > 0;
}

/// Sets of channels, across all tensors, that must have the same factor. In the set `kFixed`, that is 1.
class ChannelSets {
 public:
  static constexpr std::size_t kFixed = 0;

  explicit ChannelSets(const Graph& graph) : graph_(graph) {
    std::size_t count = kFixed + 1;
    for (const Shape& shape : graph.shapes) firsts_.push_back(std::exchange(count, count + shape.channels));
    parents_.resize(count);
    std::iota(parents_.begin(), parents_.end(), 0);
    fix(Graph::kInput);
    for (const TensorId output : graph.outputs) fix(output);
    for (const Node& node : graph.nodes) add(node);
  }

  std::size_t count() const { return parents_.size(); }
  std::size_t set_of(TensorId tensor, int channel) { return root(firsts_[tensor] + channel); }

 private:
  int channels(TensorId tensor) const { return graph_.shapes[tensor].channels; }

  std::size_t root(std::size_t id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }

  void fix(TensorId tensor) {
    for (int c = 0; c < channels(tensor); ++c) parents_[set_of(tensor, c)] = kFixed;
  }

  /// All of `part` with the channels of `whole` from `first` on.
  void join(TensorId part, TensorId whole, int first = 0) {
    for (int c = 0; c < channels(part); ++c) {
      const std::size_t one = set_of(part, c);
      const std::size_t other = set_of(whole, first + c);
      parents_[std::max(one, other)] = std::min(one, other);
    }
  }

  bool passes_factors_on(const Node& node) const {
    if (const auto* activate = std::get_if<ops::Activate>(&node.op)) return is_homogeneous(activate->activation);
    if (const auto* sum = std::get_if<ops::Add>(&node.op))
      return is_homogeneous(sum->activation) && channels(node.inputs[0]) == channels(node.inputs[1]);
    return std::holds_alternative<ops::Pool>(node.op) || std::holds_alternative<ops::GlobalAverage>(node.op) ||
           std::holds_alternative<ops::Upsample>(node.op) || std::holds_alternative<ops::Downsample>(node.op);
  }

  void add(const Node& node) {
    if (const auto* convolution = std::get_if<ops::Convolution>(&node.op)) {
      const ops::Epilogue& epilogue = convolution->epilogue;
      if (!is_homogeneous(epilogue.activation) || !is_homogeneous(epilogue.after_residual)) fix(node.output);
      if (epilogue.residual) join(node.inputs[1], node.output);
    } else if (const auto* slice = std::get_if<ops::Slice>(&node.op)) {
      join(node.output, node.inputs[0], slice->first);
    } else if (std::holds_alternative<ops::Concat>(node.op)) {
      for (int first = 0; const TensorId part : node.inputs)
        join(part, node.output, std::exchange(first, first + channels(part)));
    } else if (passes_factors_on(node)) {
      for (const TensorId input : node.inputs) join(input, node.output);
    } else {
      for (const TensorId input : node.inputs) fix(input);
      fix(node.output);
    }
  }

  const Graph& graph_;
  std::vector<std::size_t> firsts_;  // by TensorId
  std::vector<std::size_t> parents_;
};

/// The logarithms of the magnitudes, relative to their root mean square. A channel that these pictures leave silent may
/// speak on others, so none counts as very small.
std::vector<double> relative_logarithms(std::span<const float> magnitudes) {
  constexpr double kSmallest = 1.0 / 8;
  double squares = 0;
  for (const double magnitude : magnitudes) squares += magnitude * magnitude;
  const double typical = std::sqrt(squares / static_cast<double>(magnitudes.size()));
  std::vector<double> logarithms(magnitudes.size());
  for (std::size_t c = 0; c < magnitudes.size() && std::isnormal(typical); ++c)
    logarithms[c] = std::log(std::max(magnitudes[c] / typical, kSmallest));
  return logarithms;
}

/// The logarithms of the factors that would leave a convolution's channels and its weights equally uneven.
std::vector<double> wanted_logarithms(const ChannelRanges& ranges, std::vector<float> weights) {
  std::vector<float> widths(weights.size());
  std::ranges::transform(ranges.highest, ranges.lowest, widths.begin(),
                         [](float high, float low) { return std::max(high, -low); });
  for (float& weight : weights) weight = std::sqrt(weight);
  std::vector<double> wanted = relative_logarithms(widths);
  std::ranges::transform(wanted, relative_logarithms(weights), wanted.begin(),
                         [](double width, double weight) { return (width - weight) / 2; });
  return wanted;
}

}  // namespace

std::vector<float> channel_weights(const Graph& graph, const Node& node) {
  const Parameter& kernel = graph.parameters[node.parameters[0]];
  const std::vector<float> all = graph.read(node.parameters[0]);
  std::vector<float> shares(graph.shapes[node.inputs[0]].channels);
  const std::size_t taps = kernel.columns / shares.size();
  std::vector<double> squares(shares.size());
  for (auto weight = all.begin(); weight != all.end();) {
    for (double& sum : squares) {
      sum = 0;
      for (std::size_t tap = 0; tap < taps; ++tap, ++weight) sum += double{*weight} * *weight;
    }
    const double total = std::reduce(squares.begin(), squares.end()) * static_cast<double>(kernel.rows);
    for (std::size_t c = 0; c < shares.size() && total > 0; ++c) shares[c] += static_cast<float>(squares[c] / total);
  }
  return shares;
}

void equalize(const Graph& graph, std::span<const ChannelRanges> ranges, Calibration& calibration) {
  ChannelSets sets(graph);
  const std::vector<std::size_t> places = passes::convolution_nodes(graph);
  // A set with several readers gets the geometric mean of what they want.
  std::vector<double> sums(sets.count());
  std::vector<int> readers(sets.count());
  for (std::size_t i = 0; i < places.size(); ++i) {
    const Node& node = graph.nodes[places[i]];
    if (std::get<ops::Convolution>(node.op).groups > 1) continue;
    for (int c = 0; const double wanted : wanted_logarithms(ranges[i], channel_weights(graph, node))) {
      const std::size_t set = sets.set_of(node.inputs[0], c++);
      if (set == ChannelSets::kFixed) continue;
      sums[set] += wanted;
      ++readers[set];
    }
  }

  const auto factors_of = [&](TensorId tensor) {
    std::vector<float> factors(graph.shapes[tensor].channels);
    for (int c = 0; float& factor : factors) {
      const std::size_t set = sets.set_of(tensor, c++);
      factor = static_cast<float>(std::exp(sums[set] / std::max(readers[set], 1)));
    }
    if (std::ranges::count(factors, 1.F) == std::ssize(factors)) factors.clear();
    return factors;
  };
  for (std::size_t i = 0; i < places.size(); ++i) {
    calibration.convolutions[i].input_factors = factors_of(graph.nodes[places[i]].inputs[0]);
    calibration.convolutions[i].output_factors = factors_of(graph.nodes[places[i]].output);
  }
}

}  // namespace nightglass::calibration
