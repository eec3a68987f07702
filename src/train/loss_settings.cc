#include "train/loss_settings.h"

#include <algorithm>
#include <array>
#include <cfloat>

#include "base/errors.h"
#include "formats/text.h"
#include "formats/vocabulary.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;

constexpr int kMostTruths = 100'000;
constexpr std::array kOverlaps{"iou"sv, "giou"sv, "diou"sv, "ciou"sv, "mse"sv};

std::vector<float> class_multipliers(Section& section, int classes, float most) {
  std::vector<float> multipliers(classes, 1);
  if (!section.has("counters_per_class")) return multipliers;
  const std::vector<int> counts = section.integers("counters_per_class");
  if (std::ssize(counts) != classes) {
    section.reject("counters_per_class", fmt::format("counters_per_class has {} numbers, and {} needs one for each",
                                                     counts.size(), section.cite("classes")));
  }
  const auto largest = static_cast<float>(std::max(std::ranges::max(counts), 1));
  std::ranges::transform(counts, multipliers.begin(),
                         [&](int count) { return std::min(largest / static_cast<float>(std::max(count, 1)), most); });
  return multipliers;
}

ops::YoloLoss yolo_loss(Section& section, const ops::Head& head, std::vector<float>& table) {
  const std::size_t box_loss = section.choice("iou_loss", kOverlaps);
  const bool mse = kOverlaps[box_loss] == "mse";
  const ops::YoloLoss op{
      .head = head,
      .all_anchors = section.integer("num"),
      .truth_limit = section.integer("max", 1, kMostTruths),
      .mse = mse,
      .box_loss = mse ? ops::Overlap::iou : static_cast<ops::Overlap>(box_loss),
      .anchor_measure = static_cast<ops::Overlap>(section.choice("iou_thresh_kind", std::span(kOverlaps).first(4))),
      .ignore_threshold = section.real("ignore_thresh"),
      .truth_threshold = std::max(section.real("truth_thresh"), 0.F),
      .anchor_threshold = section.real("iou_thresh"),
      .box_weight = section.real("iou_normalizer"),
      .object_weight = section.real("obj_normalizer"),
      // Darknet heeds cls_normalizer only together with counters_per_class.
      .class_weight = section.has("counters_per_class") ? section.real("cls_normalizer") : 1,
      .delta_weight = section.real("delta_normalizer"),
      .max_delta = section.has("max_delta") ? section.real("max_delta") : FLT_MAX,
      .label_smoothing = section.real("label_smooth_eps"),
      .smooth_objectness = section.flag("objectness_smooth"),
      .focal = section.flag("focal_loss"),
      .iou_cost = !mse && section.flag("show_details")};

  const std::vector<int> mask = section.integers("mask");
  for (int i = 0; i < head.anchors; ++i) table.push_back(static_cast<float>(mask.empty() ? i : mask[i]));
  std::vector<float> anchors = section.reals("anchors");
  anchors.resize(2 * op.all_anchors, 0.5F);
  for (const std::vector<float>& part : {anchors, class_multipliers(section, head.classes, op.max_delta)}) {
    table.insert(table.end(), part.begin(), part.end());
  }
  return op;
}

ops::RegionLoss region_loss(Section& section, const ops::Head& head) {
  for (const std::string_view key : {"tree", "classfix"}) {
    if (section.has(key) && section.text(key) != "0")
      section.reject(key, fmt::format("[region] with {} can detect, but cannot be trained", key));
  }
  return {.head = head,
          .truth_limit = section.integer("max", 1, kMostTruths),
          .ignore_threshold = section.real("thresh"),
          .box_weight = section.real("coord_scale"),
          .object_weight = section.real("object_scale"),
          .no_object_weight = section.real("noobject_scale"),
          .class_weight = section.real("class_scale"),
          .match_anchors = section.flag("bias_match"),
          .rescore = section.flag("rescore"),
          .focal = section.flag("focal_loss")};
}

std::vector<LossLayer> detector_losses(Network& network) {
  std::vector<LossLayer> losses;
  int most_truths = 1;
  for (const Node& node : network.graph.nodes) {
    const auto* head = std::get_if<ops::Head>(&node.op);
    if (head == nullptr) continue;
    Section& section = network.cfg.layers[node.layer];
    LossLayer loss{node.layer, {}, network.graph.read(node.parameters[0]), node.inputs[0], node.inputs[0]};
    if (head->kind == ops::Head::Kind::yolo) {
      loss.op = yolo_loss(section, *head, loss.table);
    } else if (head->kind == ops::Head::Kind::region) {
      loss.op = region_loss(section, *head);
    } else {
      section.reject("", fmt::format("[{}] can detect, but cannot be trained. Use [yolo] or [region]", section.name()));
    }
    most_truths = std::max(most_truths, section.integer("max"));
    losses.push_back(std::move(loss));
  }
  for (LossLayer& loss : losses) {
    if (auto* op = std::get_if<ops::YoloLoss>(&loss.op)) op->most_truths = most_truths;
    if (auto* op = std::get_if<ops::RegionLoss>(&loss.op)) op->most_truths = most_truths;
  }
  return losses;
}

std::vector<LossLayer> classifier_losses(Network& network) {
  const TensorId output = network.graph.outputs[0];
  const Node& last = *std::ranges::find(network.graph.nodes, output, &Node::output);
  const auto* softmax = std::get_if<ops::Softmax>(&last.op);
  const TensorId target = softmax != nullptr ? last.inputs[0] : output;
  const float smoothing = network.cfg.net.real("label_smooth_eps");

  std::vector<LossLayer> losses;
  Section& section = network.cfg.layers[last.layer];
  if (softmax != nullptr && softmax->tree)
    section.reject("tree", "[softmax] with a tree can classify, but cannot be trained");
  if (softmax != nullptr && !section.flag("noloss")) {
    losses.push_back({last.layer, ops::ClassLoss{.label_smoothing = smoothing}, {0}, output, target});
  }
  for (int layer = last.layer + 1; layer < std::ssize(network.layers); ++layer) {
    Section& cost = network.cfg.layers[layer];
    if (cost.name() != "cost") continue;
    cost.choice("type", std::array{"sse"sv});
    losses.push_back({layer,
                      ops::ClassLoss{.cross_entropy = false, .scale = cost.real("scale"), .label_smoothing = smoothing},
                      {0},
                      output,
                      target});
  }
  return losses;
}

struct Unhonoured {
  std::string_view section;  ///< Empty for every layer.
  std::string_view keys;
  bool fatal = false;
};

constexpr std::array kUnhonoured{
    Unhonoured{"net",
               "cutmix adversarial_lr attention track contrastive unsupervised dynamic_minibatch equidistant_point "
               "badlabels_rejection_percentage num_sigmas_reject_badlabels weights_reject_freq try_fix_nan loss_scale "
               "time_steps seq_scales"},
    Unhonoured{"convolutional",
               "cbn binary sway rotate stretch stretch_sway assisted_excitation grad_centr dot reverse"},
    Unhonoured{"maxpool", "maxpool_zero_nonmax"},
    Unhonoured{"dropout", "dropblock"},
    Unhonoured{"crop", "flip angle saturation exposure shift"},
    Unhonoured{"cost", "ratio noobj thresh"},
    Unhonoured{"yolo", "embedding_layer map"},
    Unhonoured{"region", "map background"},
    Unhonoured{"", "dontsave numload"},
    Unhonoured{"convolutional", "xnor", true},
    Unhonoured{"", "dontload dontloadscales", true},
};

void name_unhonoured(Section& section, std::vector<std::string>& messages) {
  const auto name = [&](std::string_view key) {
    messages.push_back(fmt::format("{}:{}: {}={} is not honoured; training goes on without it", section.file(),
                                   section.line_of(key), key, section.text(key)));
  };
  for (const auto& [where, keys, fatal] : kUnhonoured) {
    if (where != section.name() && (!where.empty() || section.name() == "net")) continue;
    for (const std::string_view key : split(keys, ' ')) {
      const std::string usual(vocabulary::default_value(section.name(), key).value_or(""));
      if (!section.has(key) || (!usual.empty() && section.real(key) == std::stof(usual))) continue;
      if (fatal)
        section.reject(key,
                       fmt::format("a layer with {}={} cannot be trained. Remove the line", key, section.text(key)));
      name(key);
    }
  }
  if (section.name() == "convolutional" && section.integer("batch_normalize") > 1) {
    messages.push_back(fmt::format("{}:{}: batch_normalize={} is trained as batch_normalize=1", section.file(),
                                   section.line_of("batch_normalize"), section.text("batch_normalize")));
  }
}

}  // namespace

std::vector<LossLayer> loss_layers(Network& network) {
  std::vector<LossLayer> losses = detector_losses(network);
  if (losses.empty()) losses = classifier_losses(network);
  if (losses.empty()) {
    network.cfg.layers.back().reject(
        "", "the network has no loss to train on. End it with [yolo], [region], [softmax] or [cost]");
  }
  return losses;
}

std::vector<std::string> ignored_training_keys(Cfg& cfg) {
  std::vector<std::string> messages;
  name_unhonoured(cfg.net, messages);
  for (Section& section : cfg.layers) name_unhonoured(section, messages);
  return messages;
}

}  // namespace nightglass
