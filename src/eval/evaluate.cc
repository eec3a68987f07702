#include "eval/evaluate.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "base/options.h"
#include "base/output.h"
#include "dataset/check.h"
#include "dataset/parallel.h"
#include "eval/annotations.h"
#include "eval/average_precision.h"
#include "eval/plot.h"
#include "formats/image_list.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

void require_sense(const ModelInfo& model, const EvaluateOptions& options) {
  check_evaluation(options);
  if (model.names.empty()) fail<ArgumentError>("{} gives neither boxes nor classes to evaluate", model.name);
  if (!model.detector && !(options.annotations.empty() && options.plots.empty())) {
    fail<ArgumentError>("{} is a classifier; annotations and plots are for detectors", model.name);
  }
}

/// The checked files of one evaluation.
struct Exam {
  Task task{};
  Dataset dataset{};
  std::optional<Annotations> annotations{};
  std::vector<std::size_t> annotated{};  ///< Each example's place in the annotations.
  int top = 0;
};

Exam read_exam(const DataFile& data, const ModelInfo& model, const EvaluateOptions& options, Problems& problems) {
  const int classes = static_cast<int>(model.names.size());
  const std::string cfg = model.cfg.empty() ? model.name : model.cfg.string();
  Exam exam{read_task(data, options.names, {model.detector, classes, cfg}, problems)};
  problems.attempt(
      [&] { exam.top = options.top > 0 ? options.top : data.count("top").value_or(ClassifyOptions().top); });

  ListOptions list{.needs_labels = options.annotations.empty(),
                   .threads = model.threads,
                   .read = options.read,
                   .progress = options.progress};
  problems.attempt([&] {
    if (options.list.empty() && data.has("difficult")) list.difficult = data.file("difficult");
  });
  problems.attempt(
      [&] { exam.dataset = read_dataset(data, validation_list(data, options.list), exam.task, list, problems); });
  if (options.annotations.empty()) return exam;
  problems.attempt([&] {
    exam.annotations = read_annotations(options.annotations, problems);
    if (exam.annotations->classes != classes) {
      problems.error("{}: has {} categories, and {} has {} classes; expected a category for each class, in their order",
                     exam.annotations->file, exam.annotations->classes, cfg, classes);
    }
    exam.annotated = join_annotations(exam.dataset, *exam.annotations, problems);
  });
  return exam;
}

/// Each takes an image from its file to its outcome, so while some decode or match, others are in the network. Each
/// also holds an image, which is why there are no more.
int worker_count(const ModelInfo& model) {
  constexpr int kMostWorkers = 48;
  const int calls_at_once = model.max_contexts * model.max_batch;
  if (model.device == "cpu" || model.device == "reference") return std::min(model.threads, calls_at_once) + 1;
  return std::min({model.threads + calls_at_once, 3 * model.threads, kMostWorkers});
}

DetectorFigures measure_detector(const Model& model, const Exam& exam, const EvaluateOptions& options) {
  const std::vector<Example>& examples = exam.dataset.examples;
  const float power = model.info().nms_distance_power;
  DarknetMap darknet(examples.size(), {exam.task.classes, power, options.iou, options.threshold, options.points});
  CocoPrecision coco(examples.size(), exam.task.classes);
  for_each_image(examples.size(), worker_count(model.info()), options.progress, [&](std::size_t index) {
    const Example& example = examples[index];
    const Prediction prediction = model.predict(exam.dataset.image(index), {.letterbox = options.letterbox});
    darknet.add(index, example, prediction.decode({.threshold = DarknetMap::kLeastScore}));
    std::vector<CocoDetection> found =
        CocoPrecision::detections(prediction.decode({.threshold = CocoPrecision::kLeastScore}), example.size, power);
    const std::size_t place = exam.annotations ? exam.annotated[index] : index;
    coco.add(index, place, exam.annotations ? exam.annotations->images[place].truths : CocoPrecision::truths(example),
             std::move(found));
  });

  DetectorFigures figures = darknet.figures();
  const auto [mean, classes] = coco.figures();
  figures.coco = mean;
  for (std::size_t id = 0; id < classes.size(); ++id) figures.classes[id].coco = classes[id];
  return figures;
}

ClassifierFigures measure_classifier(const Model& model, const Exam& exam, const EvaluateOptions& options) {
  const std::vector<Example>& examples = exam.dataset.examples;
  ClassifierFigures figures{.k = std::min(exam.top, exam.task.classes)};
  std::vector<int>& ranks = figures.ranks;
  ranks.resize(examples.size());
  for_each_image(examples.size(), worker_count(model.info()), options.progress, [&](std::size_t index) {
    const std::vector<Classification> best = model.classify(exam.dataset.image(index), {.top = figures.k});
    const auto right = std::ranges::find(best, examples[index].class_id, &Classification::class_id);
    ranks[index] = static_cast<int>(right - best.begin());
  });

  figures.classes.resize(exam.task.classes);
  for (std::size_t index = 0; index < examples.size(); ++index) {
    ClassifierFigures::Class& one = figures.classes[examples[index].class_id];
    ++one.images;
    one.top1 += ranks[index] == 0 ? 1 : 0;
    one.topk += ranks[index] < figures.k ? 1 : 0;
  }
  for (auto& [images, top1, topk] : figures.classes) {
    figures.top1 += top1;
    figures.topk += topk;
    top1 /= static_cast<double>(std::max<std::size_t>(images, 1));
    topk /= static_cast<double>(std::max<std::size_t>(images, 1));
  }
  figures.top1 /= static_cast<double>(examples.size());
  figures.topk /= static_cast<double>(examples.size());
  return figures;
}

}  // namespace

void check_evaluation(const EvaluateOptions& options) {
  constexpr int kMostPoints = 100'000;
  require_fraction("iou", options.iou);
  require_fraction("threshold", options.threshold);
  require_range("top", options.top, 0, limits::kClasses);
  if (options.points != 0) require_range("points", options.points, 2, kMostPoints);
}

Evaluation evaluate(const fs::path& data, const Model& model, const EvaluateOptions& options) {
  return at_boundary([&] {
    const ModelInfo& info = model.info();
    require_sense(info, options);
    Problems problems;
    const Exam exam = read_exam(DataFile::read(data, problems), info, options, problems);
    problems.require_no_errors(fmt::format("{}: cannot be evaluated", data.string()));
    if (!options.plots.empty()) make_folder(options.plots);

    Evaluation result{problems.sorted(), exam.dataset.examples.size(),
                      exam.task.names.empty() ? info.names : exam.task.names};
    if (info.detector) {
      result.detector = measure_detector(model, exam, options);
      if (!options.plots.empty()) write_plots(options.plots, *result.detector, result.names, options.iou);
    } else {
      result.classifier = measure_classifier(model, exam, options);
    }
    return result;
  });
}

}  // namespace nightglass
