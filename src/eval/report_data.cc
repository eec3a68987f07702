#include "eval/report_data.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "eval/thumbnail.h"
#include "nightglass/pipeline.h"
#include "nightglass/system.h"

namespace nightglass {
namespace {

using PageJson = nlohmann::json;

/// Short in print, and finer than anything that the page shows.
PageJson page_number(std::optional<double> value, double scale = 1e6) {
  return value ? PageJson(std::round(*value * scale) / scale) : PageJson();
}

PageJson page_json(const Box& box) {
  return {page_number(box.left, 10), page_number(box.top, 10), page_number(box.width, 10), page_number(box.height, 10)};
}

PageJson page_json(const LabelledBox& label) {
  return {{"id", label.class_id}, {"box", page_json(label.box)}};
}

PageJson page_json(const Detection& found) {
  return {{"id", found.class_id}, {"box", page_json(found.box)}, {"score", page_number(found.score)}};
}

PageJson page_json(const OperatingPoint& point) {
  return {{"threshold", page_number(point.threshold, 1e7)},
          {"precision", page_number(point.precision)},
          {"recall", page_number(point.recall)},
          {"f1", page_number(point.f1)}};
}

PageJson page_json(const ConfusionCell& cell) {
  return {cell.labelled, cell.predicted, cell.count};
}

template <class Item>
PageJson page_json(const std::optional<Item>& item) {
  return item ? page_json(*item) : PageJson();
}

template <class Item>
PageJson page_json(const std::vector<Item>& items) {
  PageJson list = PageJson::array();
  for (const Item& item : items) list.push_back(page_json(item));
  return list;
}

/// At the recalls 0, 0.01, ... 1, in thousandths.
std::vector<long> sampled_precisions(std::span<const CurvePoint> curve) {
  std::vector<long> samples;
  for (int step = 0; step <= 100; ++step) samples.push_back(std::lround(precision_at(curve, step / 100.0) * 1000));
  return samples;
}

/// The least box that holds all of a suspect's.
Box suspect_bounds(const SuspectLabel& suspect) {
  const Box& a = suspect.label ? suspect.label->box : suspect.detection->box;
  const Box& b = suspect.detection ? suspect.detection->box : a;
  const float left = std::min(a.left, b.left);
  const float top = std::min(a.top, b.top);
  return {left, top, std::max(a.left + a.width, b.left + b.width) - left,
          std::max(a.top + a.height, b.top + b.height) - top};
}

class ReportData {
 public:
  ReportData(const EvalSet& set, const Evaluation& evaluation) : set_(set), evaluation_(evaluation) {}

  PageJson detector(const DetectorFigures& figures) {
    const CocoFigures& coco = figures.coco;
    const auto size = [&](std::size_t range, std::optional<double> ap, std::optional<double> ar) {
      return PageJson{{"labels", figures.truths_by_size[range]}, {"ap", page_number(ap)}, {"ar", page_number(ar)}};
    };
    PageJson data{{"detector", true},
                  {"map", page_number(figures.map)},
                  {"coco_ap", page_number(coco.ap)},
                  {"coco_ap50", page_number(coco.ap50)},
                  {"coco_ap75", page_number(coco.ap75)},
                  {"darknet_right", figures.counts.true_positives},
                  {"best", page_json(figures.best_threshold)},
                  {"thresholds", page_json(figures.threshold_curve)},
                  {"confusion", page_json(figures.confusion)}};
    data["sizes"] = {size(0, coco.ap_small, coco.ar_small), size(1, coco.ap_medium, coco.ar_medium),
                     size(2, coco.ap_large, coco.ar_large)};
    data["worst"] = data["suspects"] = PageJson::array();
    for (const WorstImage& image : figures.worst_images) data["worst"].push_back(worst(image));
    std::map<Suspicion, int> shown;
    for (const SuspectLabel& one : figures.suspect_labels) {
      data["suspects"].push_back(suspect(one, ++shown[one.kind] <= kPicturesOfKind));
    }
    for (const auto& [kind, count] : figures.suspect_counts) data["suspect_counts"][suspicion_name(kind)] = count;
    data["classes"] = classes(figures.confusion, [&](int id) {
      const DetectorFigures::Class& one = figures.classes[id];
      if (one.truths == 0) return PageJson::object();
      return PageJson{{"ap", page_number(one.average_precision)},
                      {"coco_ap", page_number(one.coco.ap)},
                      {"best", page_json(one.best_threshold)},
                      {"curve", sampled_precisions(one.curve)}};
    });
    return data;
  }

  PageJson classifier(const ClassifierFigures& figures) {
    PageJson data{{"detector", false},
                  {"k", figures.k},
                  {"top1", page_number(figures.top1)},
                  {"topk", page_number(figures.topk)},
                  {"confusion", page_json(figures.confusion)},
                  {"worst", PageJson::array()}};
    for (const auto& [source, class_id, name, predicted] : figures.worst_images) {
      data["worst"].push_back({{"source", source.generic_string()},
                               {"picture", request({source, kPartSide})},
                               {"labelled", class_id},
                               {"predicted", predicted.class_id},
                               {"score", page_number(predicted.score)}});
    }
    data["classes"] = classes(figures.confusion, [&](int id) {
      return figures.classes[id].images > 0 ? PageJson{{"topk", page_number(figures.classes[id].topk)}}
                                            : PageJson::object();
    });
    return data;
  }

  /// Those that were requested. One that can no longer be read is null.
  PageJson pictures(int workers) const {
    const auto stage = [&](const Image& image, PipelineItem& item) {
      const Request& wanted = requests_[item.index];
      const ImagePart part = wanted.around ? part_around(*wanted.around, item.size) : ImagePart{0, 0, item.size};
      item.extra = PageJson{{"part", {part.left, part.top, part.size.width, part.size.height}},
                            {"address", thumbnail_address(image, part, wanted.longest)}};
    };
    Pipeline pipeline(requests_.size(), [&](std::size_t index) { return requests_[index].source; }, {stage},
                      {workers, set_.dataset.read});
    PageJson list = PageJson::array();
    while (const std::optional<PipelineItem> item = pipeline.next()) {
      try {
        if (item->error) std::rethrow_exception(item->error);
        list.push_back(std::any_cast<const PageJson&>(item->extra));
      } catch (const InputError&) {
        list.push_back(nullptr);
      }
    }
    return list;
  }

 private:
  static constexpr int kPicturesOfKind = 20;
  static constexpr int kWholeSide = 1024;
  static constexpr int kPartSide = 480;

  struct Request {
    std::filesystem::path source;
    int longest = 0;
    std::optional<Box> around{};
  };

  /// Returns its place among the pictures.
  std::size_t request(Request wanted) {
    requests_.push_back(std::move(wanted));
    return requests_.size() - 1;
  }

  PageJson worst(const WorstImage& image) {
    PageJson boxes = PageJson::array();
    for (const auto& [verdict, label, detection] : image.boxes) {
      boxes.push_back(
          {{"verdict", verdict_name(verdict)}, {"label", page_json(label)}, {"detection", page_json(detection)}});
    }
    return {{"source", image.source.generic_string()},
            {"picture", request({image.source, kWholeSide})},
            {"right", image.right},
            {"missed", image.missed},
            {"confused", image.confused},
            {"false_positive", image.false_positives},
            {"boxes", std::move(boxes)}};
  }

  PageJson suspect(const SuspectLabel& one, bool with_picture) {
    PageJson data{{"kind", suspicion_name(one.kind)},
                  {"source", one.source.generic_string()},
                  {"label_file", one.label_file.generic_string()},
                  {"label", page_json(one.label)},
                  {"detection", page_json(one.detection)},
                  {"twin", page_json(one.twin)}};
    if (with_picture) data["picture"] = request({one.source, kPartSide, suspect_bounds(one)});
    if (one.detection) mentioned_.insert(one.detection->class_id);
    return data;
  }

  /// Only those that the page mentions: a model may know thousands that the dataset never shows.
  PageJson classes(std::span<const ConfusionCell> cells, FunctionRef<PageJson(int)> figures_of) {
    for (const ConfusionCell& cell : cells) mentioned_.insert({cell.labelled, cell.predicted});
    mentioned_.erase(static_cast<int>(evaluation_.names.size()));
    PageJson list = PageJson::array();
    for (const int id : mentioned_) {
      list.push_back(figures_of(id));
      list.back().update({{"id", id}, {"name", evaluation_.names[id]}});
    }
    return list;
  }

  const EvalSet& set_;
  const Evaluation& evaluation_;
  std::vector<Request> requests_;
  std::set<int> mentioned_;
};

}  // namespace

std::string report_data(const EvalSet& set, const ModelInfo& model, const EvaluateOptions& options,
                        const Evaluation& evaluation) {
  constexpr std::size_t kMostProblems = 20;
  ReportData maker(set, evaluation);
  PageJson data = evaluation.detector ? maker.detector(*evaluation.detector) : maker.classifier(*evaluation.classifier);
  data["pictures"] = maker.pictures(model.threads);
  data.update({{"version", version()},
               {"model", model.name},
               {"weights", model.weights.filename().string()},
               {"input", {model.input.width, model.input.height}},
               {"precision", model.precision},
               {"dataset", set.data.generic_string()},
               {"list", set.dataset.list.generic_string()},
               {"images", evaluation.images},
               {"class_count", evaluation.names.size()},
               {"iou", page_number(options.iou)},
               {"threshold", page_number(options.threshold, 1e7)},
               {"tile", options.tile},
               {"problems", PageJson::array()}});
  for (const Problem& problem : evaluation.problems) {
    if (data["problems"].size() < kMostProblems) data["problems"].push_back(problem.text());
  }
  return data.dump(-1, ' ', false, PageJson::error_handler_t::replace);
}

}  // namespace nightglass
