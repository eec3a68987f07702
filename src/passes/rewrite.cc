#include "passes/rewrite.h"
#include "ops/pooling.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace nightglass::passes {
namespace {

using ops::Activation;

/// Where an activation after `op` would go, if there is such a place.
Activation* final_activation(Operation& op) {
  if (auto* add = std::get_if<ops::Add>(&op)) return &add->activation;
  if (auto* norm = std::get_if<ops::BatchNorm>(&op)) return &norm->activation;
  if (auto* multiply = std::get_if<ops::Multiply>(&op)) return &multiply->activation;
  auto* convolution = std::get_if<ops::Convolution>(&op);
  if (convolution == nullptr || convolution->epilogue.pool) return nullptr;
  return convolution->epilogue.residual ? &convolution->epilogue.after_residual : &convolution->epilogue.activation;
}

ops::Convolution* open_ended_convolution(Node& node) {
  auto* convolution = std::get_if<ops::Convolution>(&node.op);
  return convolution != nullptr && !convolution->epilogue.residual && !convolution->epilogue.pool ? convolution
                                                                                                  : nullptr;
}

bool fuse_activation(Node& producer, const Node& node) {
  const auto* activate = std::get_if<ops::Activate>(&node.op);
  Activation* place = final_activation(producer.op);
  if (activate == nullptr || place == nullptr || *place != Activation::linear) return false;
  *place = activate->activation;
  return true;
}

bool fuse_residual(const Graph& graph, Node& producer, const Node& node) {
  const auto* add = std::get_if<ops::Add>(&node.op);
  ops::Convolution* convolution = open_ended_convolution(producer);
  if (add == nullptr || convolution == nullptr || add->weighted) return false;
  if (graph.shapes[node.inputs[0]] != graph.shapes[node.inputs[1]]) return false;
  convolution->epilogue.residual = true;
  convolution->epilogue.after_residual = add->activation;
  producer.inputs.push_back(node.inputs[1]);
  return true;
}

bool halves_exactly(const Operation& op, const Shape& input) {
  const auto* pool = std::get_if<ops::Pool>(&op);
  return pool != nullptr && ops::halves_exactly(*pool, input);
}

void keep_nodes(Graph& graph, const std::vector<bool>& keep) {
  std::vector<Node> kept;
  for (std::size_t i = 0; i < keep.size(); ++i) {
    if (keep[i]) kept.push_back(std::move(graph.nodes[i]));
  }
  graph.nodes = std::move(kept);
}

}  // namespace

void prune(Graph& graph) {
  std::vector<bool> needed(graph.shapes.size());
  for (const TensorId output : graph.outputs) needed[output] = true;
  std::vector<bool> keep(graph.nodes.size());
  for (std::size_t i = keep.size(); i-- > 0;) {
    keep[i] = needed[graph.nodes[i].output];
    if (!keep[i]) continue;
    for (const TensorId input : graph.nodes[i].inputs) needed[input] = true;
  }
  keep_nodes(graph, keep);
}

void merge_into_producers(Graph& graph, FunctionRef<bool(Node&, const Node&)> merge) {
  std::vector<int> uses(graph.shapes.size());
  for (const TensorId output : graph.outputs) ++uses[output];
  for (const Node& node : graph.nodes) {
    for (const TensorId input : node.inputs) ++uses[input];
  }

  std::vector<std::optional<std::size_t>> producers(graph.shapes.size());
  std::vector<bool> keep(graph.nodes.size(), true);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    producers[node.output] = i;
    if (node.inputs.empty() || uses[node.inputs[0]] != 1) continue;
    const auto producer = producers[node.inputs[0]];
    if (!producer || !merge(graph.nodes[*producer], node)) continue;
    graph.nodes[*producer].output = node.output;
    node = std::move(graph.nodes[*producer]);
    keep[*producer] = false;
  }
  keep_nodes(graph, keep);
}

void fuse_epilogues(Graph& graph) {
  merge_into_producers(graph, [&](Node& producer, const Node& node) {
    return fuse_activation(producer, node) || fuse_residual(graph, producer, node);
  });
}

void fuse_batch_norm_activations(Graph& graph) {
  merge_into_producers(graph, [](Node& producer, const Node& node) {
    return std::holds_alternative<ops::BatchNorm>(producer.op) && fuse_activation(producer, node);
  });
}

void fuse_pooling(Graph& graph, FunctionRef<bool(const ops::Convolution&, TensorId)> worthwhile) {
  merge_into_producers(graph, [&](Node& producer, const Node& node) {
    ops::Convolution* convolution = open_ended_convolution(producer);
    if (convolution == nullptr || !halves_exactly(node.op, graph.shapes[producer.output])) return false;
    convolution->epilogue.pool = worthwhile(*convolution, producer.inputs[0]);
    return convolution->epilogue.pool;
  });
}

void pool_before_concatenating(Graph& graph, FunctionRef<bool(const ops::Convolution&, TensorId)> worthwhile) {
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::vector<const Node*> producers(graph.shapes.size());
  const auto can_pool = [&](TensorId part) {
    const Node* producer = producers[part];
    const auto* op = producer != nullptr ? std::get_if<ops::Convolution>(&producer->op) : nullptr;
    return op != nullptr && !op->epilogue.residual && worthwhile(*op, producer->inputs[0]);
  };
  // Any other part needs a pooling step of its own, and the whole needed only one.
  const auto gains = [&](const std::vector<TensorId>& parts) {
    const auto pooled = std::ranges::count_if(parts, can_pool);
    return pooled > 0 && pooled + 1 >= std::ssize(parts);
  };
  for (const Node& node : nodes) {
    producers[node.output] = &node;
    const Node* whole = node.inputs.empty() ? nullptr : producers[node.inputs[0]];
    if (whole == nullptr || !std::holds_alternative<ops::Concat>(whole->op) ||
        !halves_exactly(node.op, graph.shapes[whole->output]) || !gains(whole->inputs)) {
      graph.nodes.push_back(node);
      continue;
    }
    Node joined{ops::Concat{}, {}, {}, node.output, node.layer};
    for (const TensorId part : whole->inputs) joined.inputs.push_back(graph.add(node.op, {part}, {}, node.layer));
    graph.nodes.push_back(std::move(joined));
  }
  prune(graph);
}

void isolate_outputs(Graph& graph) {
  for (TensorId& output : graph.outputs) {
    const auto found = std::ranges::find(graph.nodes, output, &Node::output);
    const Node producer = found != graph.nodes.end() ? *found : Node{ops::Copy{}};
    // These two can write any layout, and a copy through half precision would lose small probabilities.
    const bool repeat =
        std::holds_alternative<ops::Head>(producer.op) || std::holds_alternative<ops::Softmax>(producer.op);
    output = repeat ? graph.add(producer.op, producer.inputs, producer.parameters, producer.layer)
                    : graph.add(ops::Copy{}, {output}, {}, producer.layer);
  }
  prune(graph);
}

}  // namespace nightglass::passes
