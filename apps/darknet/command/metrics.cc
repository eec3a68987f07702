// The commands that print figures of a dataset: map, recall, calc_anchors and classifier valid.

#include "command/commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "command/image_loop.h"
#include "command/inputs.h"
#include "command/messages.h"
#include "nightglass/error.h"

namespace nightglass::compat {
namespace {

float divided(float part, std::size_t whole) {
  return whole > 0 ? part / static_cast<float>(whole) : NAN;
}

/// "nan" has a sign where Darknet divides 0 by 0, and scripts look for it.
std::string ratio_text(float ratio) {
  return std::isnan(ratio) ? "-nan" : fmt::format("{:.2f}", ratio);
}

std::string totals_text(const Counts& counts, float threshold) {
  const auto right = static_cast<float>(counts.true_positives);
  const float precision = divided(right, counts.true_positives + counts.false_positives);
  const float recall = divided(right, counts.true_positives + counts.false_negatives);
  const float f1 = right > 0 ? 2 * precision * recall / (precision + recall) : NAN;
  return fmt::format(
      "\n for conf_thresh = {0:.2f}, precision = {1}, recall = {2}, F1-score = {3} \n"
      " for conf_thresh = {0:.2f}, TP = {4}, FP = {5}, FN = {6}, average IoU = {7:.2f} % \n",
      threshold, ratio_text(precision), ratio_text(recall), ratio_text(f1), counts.true_positives,
      counts.false_positives, counts.false_negatives, 100 * counts.average_iou);
}

}  // namespace

void print_map_heading(const ModelInfo& model) {
  cli::print("\n calculation mAP (mean average precision)...\n" + head_lines(model));
}

void print_map(const Evaluation& evaluation, const Options& options, double seconds) {
  const DetectorFigures& figures = *evaluation.detector;
  std::string text = fmt::format("\n detections_count = {}, unique_truth_count = {}  \n", figures.detections,
                                 figures.counts.true_positives + figures.counts.false_negatives);
  // Scripts have learnt that the first class does not start its line.
  for (std::size_t rank = 0; rank < figures.detections; rank += 100) {
    text += fmt::format(" rank = {} of ranks = {} \r", rank, figures.detections);
  }
  for (std::size_t id = 0; id < figures.classes.size(); ++id) {
    const DetectorFigures::Class& one = figures.classes[id];
    text += fmt::format("class_id = {}, name = {}, ap = {:.2f}%   \t (TP = {}, FP = {}) \n", id,
                        cli::printable(evaluation.names[id]), 100 * one.average_precision, one.counts.true_positives,
                        one.counts.false_positives);
  }
  text += totals_text(figures.counts, options.threshold);
  text += fmt::format(
      "\n IoU threshold = {:2.0f} %, used {} \n mean average precision (mAP@{:.2f}) = {:f}, or {:.2f} % \n",
      100 * options.iou_threshold,
      options.points > 0 ? fmt::format("{} Recall-points", options.points) : "Area-Under-Curve for each unique Recall",
      options.iou_threshold, figures.map, 100 * figures.map);
  cli::print(text);
  cli::note(fmt::format("Total Detection Time: {:.0f} Seconds", seconds));
  cli::print(
      "\nSet -points flag:\n `-points 101` for MS COCO \n `-points 11` for PascalVOC 2007 \n"
      " `-points 0` (AUC) for the rest\n");
}

Evaluation evaluate_and_print(const Options& options, const Model& model) {
  print_map_heading(model.info());
  const Clock::time_point start = Clock::now();
  Evaluation evaluation = evaluate(options.data, model,
                                   {.iou = options.iou_threshold,
                                    .threshold = options.threshold,
                                    .points = options.points,
                                    .progress = [](std::size_t done, std::size_t total) {
                                      if (!cli::is_logging())
                                        cli::note_verbatim(fmt::format("\r{}{}", done, done == total ? "\n" : ""));
                                    }});
  report(evaluation.problems);
  print_map(evaluation, options, seconds_since(start));
  return evaluation;
}

bool detector_map(const Options& options) {
  const DataEntries data = open_data(options);
  const std::size_t listed = open_list(options, data.valid, "valid").size();
  return evaluate_and_print(options, open_model(options, data, Kind::detector)).images == listed;
}

bool detector_recall(const Options& options) {
  const DataEntries data = open_data(options);
  const std::vector<std::filesystem::path> images = open_list(options, data.valid, "valid");
  const Model model = open_model(options, data, Kind::detector);
  std::size_t done = 0;
  std::size_t proposals = 0;
  std::size_t objects = 0;
  std::size_t found = 0;
  float overlaps = 0;
  const auto propose = [&](const std::filesystem::path& path, const Image& image, std::size_t index) -> Delivery {
    constexpr float kLeastObjectness = 0.001F;
    std::vector<Candidate> candidates = model.predict(image, {.letterbox = false}).decode({kLeastObjectness});
    suppress(candidates, {.nms = 0.4F, .class_blind = true});
    std::erase_if(candidates, [](const Candidate& one) { return !(one.objectness > kLeastObjectness); });
    return [&, index, candidates] {
      const std::optional<std::vector<Truth>> truths = read_truths(path);
      if (!truths) warn(fmt::format("{}: has no label file, and is taken as background", path.string()));
      for (const Truth& truth : truths.value_or(std::vector<Truth>())) {
        float best = 0;
        for (const Candidate& one : candidates) best = std::max(best, iou(one.box, truth.box));
        ++objects;
        overlaps += best;
        found += best > 0.5F ? 1 : 0;
      }
      proposals += candidates.size();
      cli::note_verbatim(fmt::format("{:5} {:5} {:5}\tRPs/Img: {}\tIOU: {}%\tRecall:{}%\n", index, found, objects,
                                     ratio_text(divided(static_cast<float>(proposals), ++done)),
                                     ratio_text(divided(100 * overlaps, objects)),
                                     ratio_text(divided(100 * static_cast<float>(found), objects))));
    };
  };
  return for_each_image(images, model, propose).failed == 0;
}

bool calculate_anchors(const Options& options) {
  cli::print(fmt::format("\n num_of_clusters = {}, width = {}, height = {} \n", options.clusters, options.width,
                         options.height));
  if (options.width < 1 || options.height < 1) {
    throw ArgumentError("the network's size is missing. Give it as in -width 416 -height 416");
  }
  const std::size_t listed = open_list(options, open_data(options).train, "train").size();
  require_not_input("counters_per_class.txt");
  require_not_input("anchors.txt");
  cli::print(fmt::format(" read labels from {} images \n", listed));
  const Anchors found = find_anchors(options.data, {options.clusters, {options.width, options.height}});
  report(found.problems);

  const std::string counters = fmt::format("counters_per_class = {}", fmt::join(found.boxes_by_class, ", "));
  std::vector<std::string> sizes;
  sizes.reserve(found.anchors.size());
  for (const auto& [width, height] : found.anchors)
    sizes.push_back(fmt::format(fmt::runtime(options.width > 32 ? "{:3.0f},{:3.0f}" : "{:.4f},{:.4f}"), width, height));
  const std::string anchors = join(sizes, ", ");
  cli::print(fmt::format(
      "\r loaded \t image: {} \t box: {}\n all loaded. \n\n calculating k-means++ ...\n\n\n{}\n\n avg IoU = {:.2f} % \n"
      "\nSaving anchors to the file: anchors.txt \nanchors = {}\n",
      listed, std::reduce(found.boxes_by_class.begin(), found.boxes_by_class.end()), counters, 100 * found.average_iou,
      anchors));
  write_file("counters_per_class.txt", counters);
  write_file("anchors.txt", anchors);
  return true;
}

bool classifier_valid(const Options& options) {
  const DataEntries data = open_data(options);
  const std::size_t listed = open_list(options, data.valid, "valid").size();
  const Model model = open_model(options, data, Kind::classifier);
  cli::print(" TOP calculation...\n");
  const Evaluation evaluation = evaluate(options.data, model, {.top = data.top.value_or(1)});
  report(evaluation.problems);

  const ClassifierFigures& figures = *evaluation.classifier;
  std::string text;
  float first = 0;
  float among_top = 0;
  for (std::size_t i = 0; i < figures.ranks.size(); ++i) {
    first += figures.ranks[i] == 0 ? 1 : 0;
    among_top += figures.ranks[i] < figures.k ? 1 : 0;
    text +=
        fmt::format("\n{}: top 1: {:f}, top {}: {:f}", i, divided(first, i + 1), figures.k, divided(among_top, i + 1));
  }
  cli::print(text);
  return evaluation.images == listed;
}

}  // namespace nightglass::compat
