#include "eval/evaluate.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/errors.h"
#include "base/output.h"
#include "eval/confusion.h"
#include "eval/plot.h"
#include "eval/report.h"
#include "eval/suspect_labels.h"
#include "nightglass/pipeline.h"
#include "pipeline/model_stage.h"
#include "runtime/hit_finder.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

/// One pass over the images of an EvalSet.
class Evaluator {
 public:
  Evaluator(const EvalSet& set, const Model& model, const EvaluateOptions& options)
      : set_(set), examples_(set.dataset.examples), model_(model), options_(options), problems_(set.problems) {}

  Evaluation run() {
    Evaluation result{.names = set_.task.names};
    if (model_.info().detector) {
      result.detector = measure_detector();
    } else {
      result.classifier = measure_classifier();
    }
    result.problems = problems_.sorted();
    result.images = images_;
    return result;
  }

 private:
  /// What a worker makes of one image.
  struct Matches {
    Example example;
    std::vector<CocoTruth> coco_truths;
    std::vector<DarknetMap::Match> darknet;
    std::vector<CocoPrecision::Match> coco;
    std::vector<Pairing> pairings;
    std::vector<Suspect> suspects;
  };

  /// Runs `stage` on the workers, and then `use` here, in order, for each image that can be read.
  void for_each_image(Stage stage, FunctionRef<void(const PipelineItem&)> use) {
    Pipeline pipeline(examples_.size(), [&](std::size_t index) { return examples_[index].image; }, {std::move(stage)},
                      {model_.worker_count(), set_.dataset.read, options_.progress});
    while (const std::optional<PipelineItem> item = pipeline.next()) {
      try {
        if (item->error) std::rethrow_exception(item->error);
        use(*item);
        ++images_;
      } catch (const InputError& error) {
        if (item->size != Size{}) throw;  // it was decoded
        report_unreadable(set_.dataset.list, examples_[item->index], error.what(), problems_);
      }
    }
    if (images_ == 0) report_no_usable_image(set_.dataset, problems_);
    problems_.require_no_errors(fmt::format("{}: cannot be evaluated", set_.data.string()));
  }

  const AnnotatedImage* annotated(std::size_t index) const {
    return set_.annotations ? &set_.annotations->images[set_.annotated[index]] : nullptr;
  }

  void check_size_of(const PipelineItem& item) {
    check_stated_size(examples_[item.index], examples_[item.index].size, item.size, problems_);
    const AnnotatedImage* image = annotated(item.index);
    if (image == nullptr || image->size == Size{} || image->size == item.size) return;
    const bool turned = image->size == Size{item.size.height, item.size.width};
    problems_.add(Severity::error, "images of another size than their annotations",
                  fmt::format("{}: is {}x{}, and {} says {}x{}{}", examples_[item.index].image.string(),
                              item.size.width, item.size.height, set_.annotations->file, image->size.width,
                              image->size.height, turned ? ". If it was labelled as stored, use --ignore-exif" : ""));
  }

  /// With the dataset's classes, and only with those.
  std::vector<ops::Hit> find(const HitFinder& finder, const Image& image, float threshold) const {
    std::vector<ops::Hit> hits = finder.find(image, threshold);
    for (ops::Hit& hit : hits) hit.class_id = set_.class_of[hit.class_id];
    std::erase_if(hits, [](const ops::Hit& hit) { return hit.class_id == kNoClass; });
    return hits;
  }

  Matches match(const DarknetMap& darknet, const Image& image, const PipelineItem& item) const {
    Example example = examples_[item.index];
    const Size stated = std::exchange(example.size, item.size);
    if (stated != Size{} && stated != item.size) {
      const double scale = 1.0 * item.size.width / stated.width * item.size.height / stated.height;
      for (float& area : example.areas) area = static_cast<float>(area * scale);
    }
    const AnnotatedImage* coco = annotated(item.index);
    if (coco != nullptr && !example.labelled) example.truths = as_labels(*coco, item.size);

    const HitFinder finder{model_, options_.letterbox, options_.tile};
    std::vector<ops::Hit> hits = find(finder, image, CocoPrecision::kLeastScore);
    std::vector<ops::Hit> strong = finder.thresholds_scores() ? hits : find(finder, image, DarknetMap::kLeastScore);
    std::erase_if(strong, [](const ops::Hit& hit) { return hit.score <= DarknetMap::kLeastScore; });

    Matches matches{example, coco != nullptr ? coco->truths : CocoPrecision::truths(example),
                    darknet.match(example, std::move(strong))};
    const float power = model_.info().nms_distance_power;
    matches.coco =
        CocoPrecision::match(matches.coco_truths, CocoPrecision::detections(std::move(hits), item.size, power));
    matches.pairings = judge(example.truths, matches.darknet, options_.threshold, options_.iou);
    matches.suspects = find_suspects(example, matches.coco_truths, matches.darknet);
    return matches;
  }

  DetectorFigures measure_detector() {
    const ModelInfo& info = model_.info();
    DarknetMap darknet({set_.task.classes, info.nms_distance_power, options_.iou, options_.threshold, options_.points});
    CocoPrecision coco(set_.task.classes);
    DetectorErrors errors(set_.task.names);
    SuspectLabels suspects(set_.task.names);
    // After an error the other images are only decoded, to report all such errors soon.
    std::atomic<bool> failed = false;
    const auto stage = [&](const Image& image, PipelineItem& item) {
      if (!failed) item.extra = match(darknet, image, item);
    };
    for_each_image(ModelStage{{model_}, stage}, [&](const PipelineItem& item) {
      check_size_of(item);
      failed = problems_.has_errors();
      if (failed) return;
      const auto& matches = std::any_cast<const Matches&>(item.extra);
      darknet.add(matches.example.truths, matches.darknet);
      errors.add(matches.example, matches.darknet, matches.pairings);
      suspects.add(matches.example, matches.darknet, matches.suspects);
      coco.add(set_.annotations ? set_.annotated[item.index] : item.index, matches.coco_truths, matches.coco);
    });

    DetectorFigures figures = darknet.figures(info.threads);
    errors.fill(figures);
    suspects.fill(figures);
    const auto [mean, classes, truths_by_size] = coco.figures(info.threads);
    figures.coco = mean;
    figures.truths_by_size = truths_by_size;
    for (std::size_t id = 0; id < classes.size(); ++id) {
      figures.classes[id].coco = classes[id];
      if (figures.classes[id].truths > 0) continue;
      problems_.add(Severity::warning, "classes without a labelled box, which count as 0 in mAP and not in COCO's AP",
                    fmt::format("{}: class {} ({})", set_.dataset.list.string(), id, set_.task.names[id]));
    }
    return figures;
  }

  ClassifierFigures measure_classifier() {
    ClassifierFigures figures{.k = std::min(set_.top, set_.task.classes)};
    figures.classes.resize(set_.task.classes);
    ClassifierErrors errors(set_.task.names);
    for_each_image(classify_stage(model_, {.top = figures.k}), [&](const PipelineItem& item) {
      const int class_id = examples_[item.index].class_id;
      const auto rank = std::ranges::find(item.classes, class_id, &Classification::class_id) - item.classes.begin();
      figures.ranks.push_back(static_cast<int>(rank));
      auto& [images, top1, topk] = figures.classes[class_id];
      ++images;
      top1 += rank == 0 ? 1 : 0;
      topk += rank < figures.k ? 1 : 0;
      errors.add(examples_[item.index], item.classes.front().class_id, item.classes.front().score);
    });
    errors.fill(figures);
    for (auto& [images, top1, topk] : figures.classes) {
      figures.top1 += top1;
      figures.topk += topk;
      top1 /= static_cast<double>(std::max<std::size_t>(images, 1));
      topk /= static_cast<double>(std::max<std::size_t>(images, 1));
    }
    figures.top1 /= static_cast<double>(images_);
    figures.topk /= static_cast<double>(images_);
    return figures;
  }

  const EvalSet& set_;
  const std::vector<Example>& examples_;
  const Model& model_;
  const EvaluateOptions& options_;
  Problems problems_;
  std::size_t images_ = 0;
};

/// Plots are pictures, so they must not replace one of the dataset's, nor be taken for one by the next run.
void prepare_plots(const fs::path& folder, const EvalSet& set, ProtectedInputs& inputs) {
  std::vector<fs::path> sources = set.sources;
  sources.push_back(set.dataset.list);
  std::error_code ignored;
  for (fs::path above = fs::weakly_canonical(fs::absolute(folder), ignored); above.has_relative_path();
       above = above.parent_path()) {
    for (const fs::path& source : sources) {
      if (!fs::equivalent(above, source, ignored)) continue;
      fail<ArgumentError>("{}: is within {}, whose pictures belong to the dataset. Name another folder for the plots",
                          folder.string(), source.string());
    }
  }
  for (const Example& example : set.dataset.examples) inputs.add(example.image);
  make_folder(folder);
}

}  // namespace

Evaluation evaluate(const EvalSet& set, const Model& model, const EvaluateOptions& options) {
  ProtectedInputs inputs;
  if (!options.plots.empty()) prepare_plots(options.plots, set, inputs);
  if (!options.report.empty()) prepare_report(options.report);
  Evaluation result = Evaluator(set, model, options).run();
  if (!options.plots.empty()) write_plots(options.plots, *result.detector, result.names, options.iou);
  if (!options.report.empty()) result.report = write_report(set, model.info(), options, result);
  return result;
}

Evaluation evaluate(const Dataset& dataset, const Model& model, const EvaluateOptions& options) {
  return at_boundary([&] { return evaluate(read_eval_set(dataset, model.info(), options), model, options); });
}

Evaluation evaluate(const fs::path& data, const Model& model, const EvaluateOptions& options) {
  return at_boundary([&] { return evaluate(read_eval_set(data, model.info(), options), model, options); });
}

}  // namespace nightglass
