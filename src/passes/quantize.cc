#include "passes/quantize.h"

#include <cmath>

namespace nightglass::passes {
namespace {

/// Of one filter in the graph's order, [channel][tap].
float filter_scale(std::span<const float> filter, std::size_t taps) {
  const std::size_t channels = filter.size() / taps;
  std::vector<float> by_tap(filter.size());
  for (std::size_t c = 0; c < channels; ++c) {
    for (std::size_t tap = 0; tap < taps; ++tap) by_tap[tap * channels + c] = filter[c * taps + tap];
  }
  return ops::weight_scale(by_tap);
}

}  // namespace

void quantize_convolution(Graph& graph, Node& node, ops::Quantization input) {
  auto& op = std::get<ops::Convolution>(node.op);
  op.quantization = input;
  const ParameterId kernel = node.parameters[0];
  const std::size_t filters = op.filters;
  const std::size_t columns = graph.parameters[kernel].columns;
  const std::size_t taps = std::size_t{1} * op.size.width * op.size.height;

  const auto rounded = [=](const Graph& owner, std::size_t first_row, std::span<float> out) {
    owner.read(kernel, first_row, out);
    for (; !out.empty(); out = out.subspan(columns)) {
      const float scale = filter_scale(out.first(columns), taps);
      for (float& weight : out.first(columns)) weight = std::nearbyint(weight / scale) * scale;
    }
  };
  const auto scales = [=](const Graph& owner, std::size_t first_row, std::span<float> out) {
    constexpr std::size_t kFiltersAtOnce = 32;
    std::vector<float> rows;
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (i % kFiltersAtOnce == 0) {
        rows.resize(std::min(kFiltersAtOnce, out.size() - i) * columns);
        owner.read(kernel, first_row + i, rows);
      }
      out[i] = filter_scale(std::span(rows).subspan(i % kFiltersAtOnce * columns, columns), taps);
    }
  };
  node.parameters[0] = graph.add_parameter({filters, columns, rounded});
  node.parameters.push_back(graph.add_parameter({filters, 1, scales}));
}

}  // namespace nightglass::passes
