#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "passes/rewrite.h"

namespace nightglass::passes {
namespace {

/// The parameters of a BatchNorm node.
struct Norm {
  ParameterId scale;
  ParameterId bias;
  ParameterId mean;
  ParameterId variance;

  std::vector<double> factors(const Graph& graph) const {
    const std::vector<float> scales = graph.read(scale);
    const std::vector<float> variances = graph.read(variance);
    std::vector<double> result(scales.size());
    for (std::size_t i = 0; i < result.size(); ++i) {
      result[i] = scales[i] / std::sqrt(double{variances[i]} + ops::BatchNorm::kEpsilon);
    }
    return result;
  }
};

/// `id` with `change(graph, first row, rows)` applied to what is read.
ParameterId derive(Graph& graph, ParameterId id, Parameter::Source change) {
  const Parameter& original = graph.parameters[id];
  return graph.add_parameter(
      {original.rows, original.columns,
       [id, change = std::move(change)](const Graph& owner, std::size_t first_row, std::span<float> out) {
         owner.read(id, first_row, out);
         change(owner, first_row, out);
       }});
}

void fold(Graph& graph, Node& convolution, const Norm& norm) {
  ParameterId& kernel = convolution.parameters[0];
  ParameterId& bias = convolution.parameters[1];
  const std::size_t columns = graph.parameters[kernel].columns;
  kernel = derive(graph, kernel, [norm, columns](const Graph& owner, std::size_t first_row, std::span<float> out) {
    const std::vector<double> factors = norm.factors(owner);
    for (std::size_t row = 0; row < out.size() / columns; ++row) {
      const auto factor = static_cast<float>(factors[first_row + row]);
      for (float& weight : out.subspan(row * columns, columns)) weight *= factor;
    }
  });
  const std::size_t per_row = graph.parameters[bias].columns;
  bias = derive(graph, bias, [norm, per_row](const Graph& owner, std::size_t first_row, std::span<float> out) {
    const std::vector<double> factors = norm.factors(owner);
    const std::vector<float> shifts = owner.read(norm.bias);
    const std::vector<float> means = owner.read(norm.mean);
    for (std::size_t i = 0, c = first_row * per_row; i < out.size(); ++i, ++c) {
      out[i] = static_cast<float>(shifts[c] + (double{out[i]} - means[c]) * factors[c]);
    }
  });
}

ParameterId binarize(Graph& graph, ParameterId kernel) {
  const std::size_t columns = graph.parameters[kernel].columns;
  return derive(graph, kernel, [columns](const Graph&, std::size_t, std::span<float> out) {
    for (; !out.empty(); out = out.subspan(columns)) {
      const std::span filter = out.first(columns);
      const double sum =
          std::accumulate(filter.begin(), filter.end(), 0.0, [](double a, float w) { return a + std::abs(w); });
      const auto mean = static_cast<float>(sum / static_cast<double>(columns));
      for (float& weight : filter) weight = weight > 0 ? mean : -mean;
    }
  });
}

bool has_epilogue(const ops::Convolution& op) {
  return op.epilogue.activation != ops::Activation::linear || op.epilogue.residual || op.epilogue.pool;
}

}  // namespace

void add_missing_biases(Graph& graph) {
  for (Node& node : graph.nodes) {
    const auto* op = std::get_if<ops::Convolution>(&node.op);
    if (op == nullptr || node.parameters.size() >= 2) continue;
    node.parameters.push_back(graph.add_parameter(filled_parameter(1, op->filters, 0)));
  }
}

void fold_weights(Graph& graph) {
  add_missing_biases(graph);
  merge_into_producers(graph, [&](Node& producer, const Node& node) {
    const auto* op = std::get_if<ops::Convolution>(&producer.op);
    const auto* norm = std::get_if<ops::BatchNorm>(&node.op);
    if (op == nullptr || has_epilogue(*op) || norm == nullptr || norm->activation != ops::Activation::linear)
      return false;
    // A binary kernel takes its signs after its own layer's batch norm, and before any other.
    if (op->binary && producer.layer != node.layer) return false;
    fold(graph, producer, {node.parameters[0], node.parameters[1], node.parameters[2], node.parameters[3]});
    return true;
  });

  for (Node& node : graph.nodes) {
    auto* op = std::get_if<ops::Convolution>(&node.op);
    if (op != nullptr && std::exchange(op->binary, false)) node.parameters[0] = binarize(graph, node.parameters[0]);
  }
}

}  // namespace nightglass::passes
