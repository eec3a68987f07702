#include "passes/tensor_types.h"

#include <algorithm>
#include <numeric>
#include <optional>

namespace nightglass::passes {
namespace {

bool only_moves_values(const Operation& op) {
  if (const auto* pool = std::get_if<ops::Pool>(&op)) return pool->kind == ops::Pool::Kind::max;
  if (const auto* upsample = std::get_if<ops::Upsample>(&op)) return upsample->scale == 1;
  return std::holds_alternative<ops::Concat>(op) || std::holds_alternative<ops::Slice>(op);
}

}  // namespace

std::vector<TensorId> tensor_groups(const Graph& graph) {
  std::vector<TensorId> groups(graph.shapes.size());
  std::iota(groups.begin(), groups.end(), 0);
  const auto root = [&](TensorId id) {
    while (groups[id] != id) id = groups[id] = groups[groups[id]];
    return id;
  };
  for (const Node& node : graph.nodes) {
    if (!only_moves_values(node.op)) continue;
    for (const TensorId input : node.inputs) {
      const auto [first, second] = std::minmax({root(input), root(node.output)});
      groups[second] = first;
    }
  }
  for (TensorId id = 0; id < groups.size(); ++id) groups[id] = root(id);
  return groups;
}

std::vector<TensorType> tensor_types(const Graph& graph, OperandType operand_type) {
  const std::vector<TensorId> groups = tensor_groups(graph);
  std::vector<std::optional<TensorType>> wanted(groups.size());
  const auto want = [&](TensorId id, const TensorType& type) {
    std::optional<TensorType>& group = wanted[groups[id]];
    group = group.value_or(type) == type ? type : TensorType{};
  };
  want(Graph::kInput, {});
  for (const TensorId output : graph.outputs) want(output, {});
  for (const Node& node : graph.nodes) {
    if (only_moves_values(node.op)) continue;
    const auto* op = std::get_if<ops::Convolution>(&node.op);
    const ElementType element = op != nullptr ? operand_type(*op, graph.shapes[node.inputs[0]]) : ElementType::float32;
    if (element != ElementType::float32) {
      want(node.inputs[0], {element, op->quantization});  // its residual and its output can be of any type
      continue;
    }
    for (const TensorId input : node.inputs) want(input, {});
    want(node.output, {});
  }
  std::vector<TensorType> types(groups.size());
  std::ranges::transform(groups, types.begin(), [&](TensorId group) { return wanted[group].value_or(TensorType{}); });
  return types;
}

}  // namespace nightglass::passes
