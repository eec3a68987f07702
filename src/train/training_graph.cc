#include "train/training_graph.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/gradients.h"
#include "ops/head.h"
#include "passes/rewrite.h"
#include "train/loss_settings.h"

namespace nightglass {
namespace {

using Kind = StoredArray::Kind;

class Builder {
 public:
  Builder(Network& network, const GraphSettings& settings)
      : network_(network), settings_(settings), losses_(loss_layers(network)), result_{network.graph} {
    for (int layer = 0; layer < std::ssize(network.layers); ++layer) {
      if (section(layer).flag("train_only_bn")) last_fixed_layer_ = layer;
    }
  }

  TrainingGraph build() {
    declare_state();
    prepare_forward_pass();
    const std::size_t forward_nodes = graph().nodes.size();
    const auto passes = [&](const Node& node) {
      return node.layer > settings_.stopped_layer && !section(node.layer).flag("onlyforward");
    };
    append_gradients(graph(), forward_nodes, {add_losses(), deltas_, passes});
    // Now that the gradients read what they need, what only one node reads is free to be fused.
    passes::fuse_epilogues(graph());
    const auto others = std::ranges::stable_partition(
        graph().nodes, [](const Node& node) { return std::holds_alternative<ops::PhaseKernels>(node.op); });
    result_.preparing_nodes = graph().nodes.size() - others.size();
    add_updates();
    return std::move(result_);
  }

 private:
  Graph& graph() { return result_.graph; }
  Section& section(int layer) { return network_.cfg.layers[layer]; }

  ParameterId zeros(std::size_t count) { return graph().add_parameter(filled_parameter(1, count, 0)); }
  ParameterId zeros_like(ParameterId id) {
    return graph().add_parameter(filled_parameter(graph().parameters[id].rows, graph().parameters[id].columns, 0));
  }

  bool is_convolution(const StoredArray& array) { return section(array.layer).name() == "convolutional"; }
  bool uses_adam(const StoredArray& array) { return is_convolution(array) && network_.cfg.net.flag("adam"); }

  void declare_state() {
    for (const StoredArray& array : network_.arrays) {
      if (array.kind == Kind::mean || array.kind == Kind::variance) {
        result_.rolling_statistics.push_back(array.parameter);
        continue;
      }
      TrainingGraph::Learnable learnable{array.parameter, zeros_like(array.parameter), {zeros_like(array.parameter)}};
      if (uses_adam(array)) learnable.optimizer.push_back(zeros_like(array.parameter));
      if (is_convolution(array) && network_.cfg.net.real("ema_alpha") != 0)
        learnable.average = zeros_like(array.parameter);
      learnable.accumulates = section(array.layer).flag("dont_update") || section(array.layer).flag("burnin_update");
      if (array.layer > last_fixed_layer_) deltas_[learnable.value] = learnable.delta;
      result_.learnables.push_back(learnable);
      arrays_.push_back(array);
    }
    result_.persistent_parameters = graph().parameters.size();
    result_.controls = *network_.controls;
    result_.update_controls = zeros(sizeof(ops::UpdateControls) / sizeof(float));
  }

  void prepare_forward_pass() {
    graph().outputs.clear();
    for (const LossLayer& loss : losses_) graph().outputs.push_back(loss.input);
    std::erase_if(graph().nodes, [&](const Node& head) {
      const auto reads_it = [&](const Node& node) { return std::ranges::count(node.inputs, head.output) > 0; };
      return std::holds_alternative<ops::Head>(head.op) && std::ranges::none_of(network_.graph.nodes, reads_it);
    });
    passes::add_missing_biases(graph());
    passes::fuse_batch_norm_activations(graph());

    for (Node& node : std::exchange(graph().nodes, {})) {
      // Layers before a stop are frozen, and keep to their rolling statistics.
      if (std::holds_alternative<ops::BatchNorm>(node.op) && node.layer >= settings_.stopped_layer) {
        const int channels = graph().shapes[node.output].channels;
        std::vector<ParameterId>& own = node.parameters;
        const std::vector statistics{zeros(channels), zeros(channels), own[2], own[3]};
        graph().add(ops::BatchStatistics{{channels}}, node.inputs, statistics, node.layer);
        own = {own[0], own[1], statistics[0], statistics[1]};
      }
      if (std::holds_alternative<ops::ShortcutFactors>(node.op) && deltas_.contains(node.parameters[0])) {
        deltas_[node.parameters[1]] = zeros_like(node.parameters[1]);
      }
      graph().nodes.push_back(std::move(node));
    }
  }

  std::vector<std::pair<TensorId, TensorId>> add_losses() {
    std::visit(
        [&]<class Op>(const Op& op) {
          if constexpr (std::is_base_of_v<ops::Loss, Op>) result_.most_truths = op.most_truths;
        },
        losses_[0].op);
    result_.truths = zeros(settings_.mini_batch * (1 + 5 * static_cast<std::size_t>(result_.most_truths)));

    std::vector<std::pair<TensorId, TensorId>> seeds;
    graph().outputs.clear();
    for (const LossLayer& loss : losses_) {
      const ParameterId table = graph().add_parameter(constant_parameter(loss.table));
      const ParameterId sums = zeros(settings_.mini_batch * std::size_t{ops::LossSums::kCount});
      const TensorId delta =
          graph().add(loss.op, {loss.input}, {table, result_.controls, result_.truths, sums}, loss.layer);
      // As an output it is planar and in single precision. The backward pass gets it in the device's own layout.
      graph().outputs.push_back(delta);
      const Shape shape = graph().shapes[loss.target];
      const Operation convert = shape == graph().shapes[delta] ? Operation(ops::Copy{}) : ops::Reshape{shape};
      seeds.emplace_back(loss.target, graph().add(convert, {delta}, {}, loss.layer));
      const auto* yolo = std::get_if<ops::YoloLoss>(&loss.op);
      const auto* region = std::get_if<ops::RegionLoss>(&loss.op);
      result_.losses.push_back({loss.layer, sums, delta, yolo != nullptr && yolo->iou_cost ? yolo->box_weight : 0,
                                region != nullptr ? ops::slot_count(region->head, graph().shapes[loss.input]) : 1});
    }
    return seeds;
  }

  ops::Update update_for(const StoredArray& array, bool averaged) {
    Section& net = network_.cfg.net;
    Section& own = section(array.layer);
    const bool adam = uses_adam(array);
    const bool is_weights = array.kind == Kind::weights;
    const std::int64_t first = std::max<std::int64_t>(own.integer("dont_update") + 1,
                                                      std::int64_t{own.integer("burnin_update")} * settings_.burn_in);
    return {{static_cast<int>(graph().parameters[array.parameter].size())},
            own.real("learning_rate"),
            is_weights || adam ? net.real("decay") : 0,
            net.real(adam ? "B1" : "momentum"),
            adam,
            net.real("B2"),
            net.real("eps"),
            is_weights ? own.real("clip") : 0,
            averaged,
            static_cast<int>(std::min<std::int64_t>(first, Section::kLargestInteger))};
  }

  void add_updates() {
    const std::size_t before = graph().nodes.size();
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const TrainingGraph::Learnable& learnable = result_.learnables[i];
      ops::Update op = update_for(arrays_[i], learnable.average.has_value());
      // The stopping layer itself gets no delta, but still decays. A fixed layer's average must follow its values.
      if (arrays_[i].layer < settings_.stopped_layer || arrays_[i].layer <= last_fixed_layer_) {
        if (!op.averaged) continue;
        op.first_iteration = Section::kLargestInteger;
      }
      std::vector parameters{result_.update_controls, learnable.value, learnable.delta};
      parameters.insert(parameters.end(), learnable.optimizer.begin(), learnable.optimizer.end());
      if (learnable.average) parameters.push_back(*learnable.average);
      graph().add(op, {}, parameters, arrays_[i].layer);
    }
    result_.update_nodes = graph().nodes.size() - before;
  }

  Network& network_;
  const GraphSettings& settings_;
  std::vector<LossLayer> losses_;
  TrainingGraph result_;
  int last_fixed_layer_ = -1;
  std::vector<StoredArray> arrays_;  // of the learnables
  std::map<ParameterId, ParameterId> deltas_;
};

}  // namespace

int stopped_layer(Cfg& cfg, std::int64_t iteration) {
  for (int layer = static_cast<int>(cfg.layers.size()) - 1; layer >= 0; --layer) {
    const int until = cfg.layers[layer].integer("stopbackward");
    if (until == 1 || until > iteration) return layer;
  }
  return -1;
}

TrainingGraph build_training_graph(Network& network, const GraphSettings& settings) {
  return Builder(network, settings).build();
}

}  // namespace nightglass
