#include "passes/placement.h"

#include <utility>

namespace nightglass::passes {
namespace {

class Placer {
 public:
  Placer(Graph& graph, int block) : graph_(graph), block_(block) {
    for (TensorId id = 0; id < graph.shapes.size(); ++id) parents_.push_back({id});
  }

  std::vector<Placement> run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (const auto* slice = std::get_if<ops::Slice>(&node.op)) {
        place_slice(node, slice->first);
      } else if (std::holds_alternative<ops::Concat>(node.op)) {
        place_parts(node);
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    for (Placement& placement : parents_) {
      while (has_parent(placement.storage)) {
        placement.first_channel += parents_[placement.storage].first_channel;
        placement.storage = parents_[placement.storage].storage;
      }
    }
    return std::move(parents_);
  }

 private:
  bool has_parent(TensorId id) const { return parents_[id].storage != id; }

  TensorId add_view(Shape shape, Placement parent) {
    parents_.push_back(parent);
    return graph_.add_tensor(shape);
  }

  void copy(TensorId from, TensorId to, int layer) { graph_.nodes.push_back({ops::Copy{}, {from}, {}, to, layer}); }

  // The network's input has a layout of its own, so it shares storage with no inner tensor.

  void place_slice(const Node& node, int first) {
    const Placement within{node.inputs[0], first, false};
    if (first % block_ == 0 && node.inputs[0] != Graph::kInput) {
      parents_[node.output] = within;
    } else {
      copy(add_view(graph_.shapes[node.output], within), node.output, node.layer);
    }
  }

  void place_parts(const Node& node) {
    const int total = graph_.shapes[node.output].channels;
    int first = 0;
    for (const TensorId part : node.inputs) {
      const int end = first + graph_.shapes[part].channels;
      const Placement within{node.output, first, end == total || end % block_ == 0};
      if (first % block_ == 0 && within.fills_block && part != Graph::kInput && !has_parent(part)) {
        parents_[part] = within;
      } else {
        copy(part, add_view(graph_.shapes[part], within), node.layer);
      }
      first = end;
    }
  }

  Graph& graph_;
  int block_;
  std::vector<Placement> parents_;  // one level up, until the end of `run`
};

}  // namespace

std::vector<Placement> place_tensors(Graph& graph, int block) {
  return Placer(graph, block).run();
}

std::vector<std::size_t> chain_lengths(const Graph& graph, std::span<const Placement> placements) {
  std::vector<int> readers(placements.size());  // by storage
  for (const TensorId output : graph.outputs) ++readers[placements[output].storage];
  for (const Node& node : graph.nodes) {
    for (const TensorId input : node.inputs) ++readers[placements[input].storage];
  }
  std::vector<std::size_t> lengths(graph.nodes.size(), 1);
  for (std::size_t i = lengths.size(); i-- > 1;) {
    const Node& node = graph.nodes[i - 1];
    const std::vector<TensorId>& next_inputs = graph.nodes[i].inputs;
    if (node.inputs.size() == 1 && readers[node.output] == 1 && !next_inputs.empty() && next_inputs[0] == node.output)
      lengths[i - 1] += lengths[i];
  }
  return lengths;
}

}  // namespace nightglass::passes
