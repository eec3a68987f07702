#include "train/fitted_anchors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"
#include "base/strings.h"
#include "dataset/dataset.h"
#include "ops/box.h"

namespace nightglass {
namespace {

/// New anchors cost what the model has learnt for its own, so they must gain this much in the mean IoU.
constexpr double kLeastGain = 0.1;

/// An anchor that a head uses.
struct UsedAnchor {
  int number = 0;  ///< In the cfg's list.
  Anchor size{};   ///< In the network's pixels.

  bool operator==(const UsedAnchor&) const = default;
};

/// The pixels that 1 stands for in a head's anchors.
Anchor anchor_unit(const DetectionHead& head, Shape input) {
  if (!head.region) return {1, 1};
  return {static_cast<float>(input.width) / static_cast<float>(head.grid.width),
          static_cast<float>(input.height) / static_cast<float>(head.grid.height)};
}

std::vector<UsedAnchor> anchors_of(Section& section, const DetectionHead& head, Shape input) {
  std::vector<int> mask = section.integers("mask");
  if (mask.empty()) {
    mask.resize(head.anchors);
    std::iota(mask.begin(), mask.end(), 0);
  }
  std::vector<float> sizes = section.reals("anchors");
  sizes.resize(2 * static_cast<std::size_t>(section.integer("num")), 0.5F);
  const Anchor unit = anchor_unit(head, input);
  std::vector<UsedAnchor> used;
  used.reserve(mask.size());
  for (const std::size_t i : mask)
    used.push_back({static_cast<int>(i), {sizes[2 * i] * unit.width, sizes[2 * i + 1] * unit.height}});
  return used;
}

/// A sample of the boxes as augmentation stretches them, so that even one box gives enough sizes to cluster.
Split stretched_sample(std::span<const Anchor> boxes, std::size_t anchors) {
  constexpr double kStretch = 0.15;
  const RandomStream random(0, 0);
  const auto stretch = [&](std::size_t position) {
    return static_cast<float>(1 + kStretch * (2 * random.uniform(position) - 1));
  };
  const std::size_t count = std::max<std::size_t>(4000, 2 * anchors);
  Example sample;
  for (std::size_t i = 0; i < count; ++i) {
    const Anchor& box = boxes[i * boxes.size() / count];
    sample.truths.push_back({0, {0, 0, box.width * stretch(2 * i), box.height * stretch(2 * i + 1)}});
  }
  return {.examples = {std::move(sample)}};
}

double mean_best_iou(std::span<const Truth> boxes, std::span<const UsedAnchor> anchors) {
  double sum = 0;
  for (const Truth& truth : boxes) {
    float best = 0;
    for (const UsedAnchor& anchor : anchors)
      best = std::max(best, ops::iou(ops::box_pair(truth.box, {0, 0, anchor.size.width, anchor.size.height})));
    sum += best;
  }
  return sum / static_cast<double>(boxes.size());
}

/// The size for each of `own`: itself, or the cluster that has its place in the order of areas.
std::vector<Anchor> choose_sizes(std::span<const UsedAnchor> own, std::span<const Anchor> boxes, Problems& problems) {
  const Split sample = stretched_sample(boxes, own.size());
  Anchors fitted;
  for (const std::uint32_t seed : {0, 1, 2}) {
    Anchors tried = cluster_boxes(sample, static_cast<int>(own.size()), {1, 1}, seed);
    if (tried.average_iou > fitted.average_iou) fitted = std::move(tried);
  }
  const double before = mean_best_iou(sample.examples[0].truths, own);
  std::vector<Anchor> sizes(own.size());
  if (fitted.average_iou < before + kLeastGain) {
    problems.note("the model's own anchors fit the boxes, with a mean IoU of {:.2f}", before);
    std::ranges::transform(own, sizes.begin(), &UsedAnchor::size);
    return sizes;
  }
  problems.note("new anchors raise the boxes' mean IoU from {:.2f} to {:.2f}", before, fitted.average_iou);
  std::vector<std::size_t> by_area(own.size());
  std::iota(by_area.begin(), by_area.end(), 0);
  std::ranges::stable_sort(by_area, {}, [&](std::size_t i) { return own[i].size.width * own[i].size.height; });
  for (std::size_t rank = 0; rank < own.size(); ++rank) {
    const auto [width, height] = fitted.anchors[rank];
    sizes[by_area[rank]] = {std::max(std::round(width), 1.F), std::max(std::round(height), 1.F)};
  }
  return sizes;
}

}  // namespace

void fit_anchors(Network& network, std::span<const DetectionHead> heads, std::span<const Anchor> boxes,
                 Problems& problems) {
  const Shape input = network.graph.shapes[Graph::kInput];
  // An anchor that is in no mask, as in yolov4-tiny, would leave the boxes that suit it best unlearnt.
  std::vector<UsedAnchor> all;
  for (const DetectionHead& head : heads) {
    for (const UsedAnchor& anchor : anchors_of(network.cfg.layers[head.layer], head, input)) {
      if (std::ranges::count(all, anchor) == 0) all.push_back(anchor);
    }
  }
  std::ranges::stable_sort(all, {}, &UsedAnchor::number);
  const std::vector<Anchor> sizes = choose_sizes(all, boxes, problems);

  for (const DetectionHead& head : heads) {
    Section& section = network.cfg.layers[head.layer];
    std::vector<std::size_t> mask;
    for (const UsedAnchor& anchor : anchors_of(section, head, input))
      mask.push_back(std::ranges::find(all, anchor) - all.begin());
    // A [region] layer has no mask, and lists only its own.
    const Anchor unit = anchor_unit(head, input);
    std::vector<std::string> pairs;
    for (std::size_t i = 0; i < (head.region ? mask.size() : all.size()); ++i) {
      const Anchor& size = sizes[head.region ? mask[i] : i];
      pairs.push_back(fmt::format("{:g},{:g}", size.width / unit.width, size.height / unit.height));
    }
    section.set("anchors", join(pairs, ", "));
    section.set("num", std::to_string(pairs.size()));
    if (!head.region) section.set("mask", join(mask, ","));
  }
}

}  // namespace nightglass
