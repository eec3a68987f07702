#include "train/fit_checks.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace nightglass {
namespace {

/// In pixels of the network's input.
Anchor size_in_input(const BoxNeeds& needs, const Example& example, const CenterBox& box) {
  Anchor whole{static_cast<float>(needs.input.width), static_cast<float>(needs.input.height)};
  if (needs.letterbox && example.size != Size{}) {
    const Anchor image{static_cast<float>(example.size.width), static_cast<float>(example.size.height)};
    const float scale = std::min(whole.width / image.width, whole.height / image.height);
    whole = {image.width * scale, image.height * scale};
  }
  return {box.width * whole.width, box.height * whole.height};
}

/// How well anchors suit some boxes.
struct AnchorFit {
  double iou = 0;        ///< The mean over the boxes, each with its best anchor.
  double unmatched = 0;  ///< The share whose width or height is four times off from every anchor's.

  /// `unit` is what an anchor of 1 by 1 measures in pixels.
  AnchorFit(std::span<const Anchor> boxes, std::span<const Anchor> anchors, Anchor unit) {
    for (const Anchor& box : boxes) {
      float best = 0;
      bool matched = false;
      for (const Anchor& anchor : anchors) {
        const float across = anchor.width * unit.width / box.width;
        const float down = anchor.height * unit.height / box.height;
        const float shared = std::min(across, 1.F) * std::min(down, 1.F);
        best = std::max(best, shared / (1 + across * down - shared));
        matched = matched || (std::min(across, down) > 0.25F && std::max(across, down) < 4);
      }
      iou += best / static_cast<double>(boxes.size());
      unmatched += matched ? 0 : 1 / static_cast<double>(boxes.size());
    }
  }
};

/// Some thousands tell as much as all.
std::vector<Anchor> some_box_sizes(const BoxNeeds& needs, const Split& train) {
  constexpr std::size_t kEnough = 4096;
  std::size_t count = 0;
  for (const Example& example : train.examples) count += example.truths.size();
  std::vector<Anchor> sizes;
  for (std::size_t seen = 0; const Example& example : train.examples) {
    for (const Truth& truth : example.truths) {
      if (seen++ % (count / kEnough + 1) == 0) sizes.push_back(size_in_input(needs, example, truth.box));
    }
  }
  return sizes;
}

}  // namespace

BoxNeeds BoxNeeds::of(Network& network) {
  const Shape shape = network.graph.shapes[Graph::kInput];
  BoxNeeds needs{.input = {shape.width, shape.height}, .letterbox = network.letterbox};
  needs.grid = needs.input;
  for (std::size_t i = 1; i < network.cfg.layers.size(); ++i) {
    Section& layer = network.cfg.layers[i];
    if (layer.name() != "yolo" && layer.name() != "Gaussian_yolo" && layer.name() != "region") continue;
    const Shape cells = network.layers[i - 1].output;
    if (cells.width <= needs.grid.width) needs.grid = {cells.width, cells.height};
    needs.in_cells = layer.name() == "region";
    if (needs.place.empty()) needs.place = fmt::format("{}:{}", layer.file(), layer.line_of("anchors"));
    const std::vector<float> sides = layer.reals("anchors");
    const std::vector<int> mask = layer.integers("mask");
    for (int n = 0; n < (mask.empty() ? layer.integer("num") : std::ssize(mask)); ++n) {
      const std::size_t first = 2 * static_cast<std::size_t>(mask.empty() ? n : mask[n]);
      if (first + 1 < sides.size()) needs.anchors.push_back({sides[first], sides[first + 1]});
    }
  }
  return needs;
}

void check_anchors(const BoxNeeds& needs, const Split& train, Problems& problems) {
  const std::vector<Anchor> boxes = some_box_sizes(needs, train);
  if (boxes.empty() || needs.anchors.empty()) return;
  const Anchor input{static_cast<float>(needs.input.width), static_cast<float>(needs.input.height)};
  const Anchor cell{input.width / static_cast<float>(needs.grid.width),
                    input.height / static_cast<float>(needs.grid.height)};
  const AnchorFit fit(boxes, needs.anchors, needs.in_cells ? cell : Anchor{1, 1});
  const Size size = needs.in_cells ? needs.grid : needs.input;
  const std::string remedy = fmt::format("`nightglass anchors` with --count {} --size {}x{} gives anchors that fit",
                                         needs.anchors.size(), size.width, size.height);

  float longest = 0;
  for (const Anchor& anchor : needs.anchors) longest = std::max({longest, anchor.width, anchor.height});
  // An anchor may be somewhat larger than the image, but not several times.
  const bool is_within_grid = longest <= 1.5F * static_cast<float>(std::max(needs.grid.width, needs.grid.height));
  std::pair<const char*, Anchor> other{nullptr, {}};
  if (is_within_grid != needs.in_cells)
    other = needs.in_cells ? std::pair("pixels", Anchor{1, 1}) : std::pair("cells of the grid", cell);
  if (longest <= 1.2F) other = {"fractions of the image", input};
  if (other.first != nullptr && fit.unmatched > 0.25) {
    if (const AnchorFit meant(boxes, needs.anchors, other.second); meant.iou > 2 * fit.iou) {
      return problems.warning(
          "{}: the anchors are in the wrong unit: they seem to be in {}, and {} takes {}. Their average IoU with the "
          "boxes is {:.2f}. {}",
          needs.place, other.first, needs.in_cells ? "[region]" : "[yolo]",
          needs.in_cells ? "cells of its grid" : "pixels of the network's input", fit.iou, remedy);
    }
  }
  if (fit.unmatched <= 0.25) return;
  problems.warning("{}: the anchors fit badly: {:.0f}% of the boxes are four times larger or smaller than any. {}",
                   needs.place, 100 * fit.unmatched, remedy);
}

void check_box_sizes(const BoxNeeds& needs, const Split& train, const Task& task, Problems& problems) {
  // The finest grid of the usual networks has cells of 8 pixels.
  constexpr float kLeastLength = 8;
  constexpr float kLeastWidth = 3;
  struct Tally {
    std::size_t boxes = 0;
    std::size_t small = 0;
    const Example* example = nullptr;
    Anchor size{};
  };
  std::map<int, Tally> classes;
  for (const Example& example : train.examples) {
    for (const auto& [class_id, box] : example.truths) {
      Tally& tally = classes[class_id];
      ++tally.boxes;
      const Anchor size = size_in_input(needs, example, box);
      if (std::max(size.width, size.height) >= kLeastLength && std::min(size.width, size.height) >= kLeastWidth)
        continue;
      if (tally.small++ > 0) continue;
      tally.example = &example;
      tally.size = size;
    }
  }
  const std::string kind =
      fmt::format("classes with boxes too small for the input of {}x{}. A larger --size, or --tile, helps",
                  needs.input.width, needs.input.height);
  for (const auto& [id, tally] : classes) {
    if (tally.small == 0) continue;
    const bool is_common = 10 * tally.small >= tally.boxes && (tally.small > 1 || tally.boxes == 1);
    problems.add(is_common ? Severity::warning : Severity::note,
                 is_common ? kind : "classes with a few boxes too small for the input",
                 fmt::format("class {}{}: {} of {} boxes, such as one of {:.1f}x{:.1f} pixels in {}", id,
                             id < std::ssize(task.names) ? " (" + task.names[id] + ")" : "", tally.small, tally.boxes,
                             tally.size.width, tally.size.height, tally.example->image.string()));
  }
}

}  // namespace nightglass
