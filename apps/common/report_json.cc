#include <fmt/core.h>

#include "json.h"
#include "reports.h"

template <class Value>
struct nlohmann::adl_serializer<std::optional<Value>> {
  static void to_json(nightglass::cli::Json& json, const std::optional<Value>& value) {
    if (value) json = *value;
  }
};

/// The library's empty path stands for no file, and so is null.
template <>
struct nlohmann::adl_serializer<std::filesystem::path> {
  static void to_json(nightglass::cli::Json& json, const std::filesystem::path& path) {
    if (!path.empty()) json = path.string();
  }
};

// nlohmann finds a type's to_json in that type's own namespace. These keys are public: docs/command.md lists them.
namespace nightglass {

using cli::Json;

/// A JSON object of these members of `object`, each under its own name.
#define NIGHTGLASS_MEMBERS(object, ...)                                      \
  [](const auto& nlohmann_json_t) {                                          \
    Json nlohmann_json_j;                                                    \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__)) \
    return nlohmann_json_j;                                                  \
  }(object)

/// The to_json of a type that has no other keys.
#define NIGHTGLASS_JSON_MEMBERS(Type, ...)              \
  static void to_json(Json& json, const Type& object) { \
    json = NIGHTGLASS_MEMBERS(object, __VA_ARGS__);     \
  }

static void to_json(Json& json, const Shape& shape) {
  json = {shape.channels, shape.height, shape.width};
}

static void to_json(Json& json, const Box& box) {
  json = {box.left, box.top, box.width, box.height};
}

static void to_json(Json& json, const Anchor& anchor) {
  json = {anchor.width, anchor.height};
}

static void to_json(Json& json, Severity severity) {
  json = severity_name(severity);
}

static void to_json(Json& json, Verdict verdict) {
  json = verdict_name(verdict);
}

static void to_json(Json& json, Suspicion kind) {
  json = suspicion_name(kind);
}

static void to_json(Json& json, const ConfusionCell& cell) {
  json = {cell.labelled, cell.predicted, cell.count};
}

NIGHTGLASS_JSON_MEMBERS(Detection, class_id, name, score, box)
NIGHTGLASS_JSON_MEMBERS(Classification, class_id, name, score)
NIGHTGLASS_JSON_MEMBERS(LineCount::Class, class_id, name, forward, backward)
NIGHTGLASS_JSON_MEMBERS(ZoneCount::Class, class_id, name, entries, occupancy, seconds)
NIGHTGLASS_JSON_MEMBERS(OnnxTensor, name, type, shape)
NIGHTGLASS_JSON_MEMBERS(OnnxFile, path, bytes, opset, inputs, outputs)
NIGHTGLASS_JSON_MEMBERS(LayerInfo, section, details, output, bflops)
NIGHTGLASS_JSON_MEMBERS(Problem, severity, kind, count, messages)
NIGHTGLASS_JSON_MEMBERS(Anchors, anchors, average_iou, cfg_line, boxes_by_class, problems)
NIGHTGLASS_JSON_MEMBERS(CocoFigures, ap, ap50, ap75, ap_small, ap_medium, ap_large, ar1, ar10, ar100, ar_small,
                        ar_medium, ar_large)
NIGHTGLASS_JSON_MEMBERS(ListSummary::Class, images, boxes)
NIGHTGLASS_JSON_MEMBERS(ClassifierFigures::Class, images, top1, topk)
NIGHTGLASS_JSON_MEMBERS(OperatingPoint, threshold, precision, recall, f1)
NIGHTGLASS_JSON_MEMBERS(LabelledBox, class_id, name, box)
NIGHTGLASS_JSON_MEMBERS(JudgedBox, verdict, label, detection)
NIGHTGLASS_JSON_MEMBERS(SuspectLabel, kind, source, label_file, label, detection, twin)
NIGHTGLASS_JSON_MEMBERS(MisclassifiedImage, source, class_id, name, predicted)

static void to_json(Json& json, const WorstImage& image) {
  json = {{"source", image.source}, {"width", image.size.width}, {"height", image.size.height}};
  json.update(NIGHTGLASS_MEMBERS(image, right, missed, false_positives, confused, boxes));
}

static Json best_threshold_keys(const std::optional<OperatingPoint>& best) {
  const auto key = [&](auto member) { return best ? Json((*best).*member) : Json(); };
  return {{"best_threshold", key(&OperatingPoint::threshold)},
          {"best_precision", key(&OperatingPoint::precision)},
          {"best_recall", key(&OperatingPoint::recall)},
          {"best_f1", key(&OperatingPoint::f1)}};
}

/// Only the last point of each level stretch, from which the others follow.
static Json curve_corners(const std::vector<CurvePoint>& curve) {
  Json corners = Json::array();
  for (std::size_t i = 0; i < curve.size(); ++i) {
    if (i + 1 == curve.size() || curve[i + 1].precision != curve[i].precision)
      corners.push_back({curve[i].recall, curve[i].precision});
  }
  return corners;
}

/// Null where it would be millions of zeros.
static Json dense_matrix(const std::vector<ConfusionCell>& cells, std::size_t classes, bool background) {
  constexpr std::size_t kMostClasses = 2000;
  if (classes > kMostClasses) return {};
  const std::size_t side = classes + (background ? 1 : 0);
  Json rows = Json::array_t(side, Json::array_t(side, 0));
  for (const auto& [labelled, predicted, count] : cells) rows[labelled][predicted] = count;
  return rows;
}

static void to_json(Json& json, const Point& point) {
  json = {point.x, point.y};
}

static void to_json(Json& json, const LineCount& count) {
  const LineCount::Class all = total(count);
  json = {{"points", std::array{count.line.start, count.line.end}},
          {"forward", all.forward},
          {"backward", all.backward},
          {"classes", count.classes}};
}

static void to_json(Json& json, const ZoneCount& count) {
  const ZoneCount::Class all = total(count);
  json = {{"points", count.zone.corners},
          {"entries", all.entries},
          {"occupancy", all.occupancy},
          {"seconds", all.seconds},
          {"classes", count.classes}};
}

NIGHTGLASS_JSON_MEMBERS(ObjectCounts, lines, zones)

static void to_json(Json& json, const StepTiming& step) {
  json = NIGHTGLASS_MEMBERS(step, layer, kernel, output, bflops);
  json["ms"] = step.milliseconds;
}

static void to_json(Json& json, const DeviceInfo& device) {
  json = NIGHTGLASS_MEMBERS(device, id, description);
  json["usable"] = device.problem.empty();
  json.update(NIGHTGLASS_MEMBERS(device, problem, precisions, total_bytes, free_bytes));
}

static void to_json(Json& json, const DeviceChoice& choice) {
  json = choice.device;
  json.update(NIGHTGLASS_MEMBERS(choice, chosen, reason));
}

static void to_json(Json& json, const Feature& feature) {
  json = NIGHTGLASS_MEMBERS(feature, name, library);
  json.update({{"usable", feature.problem.empty()}, {"problem", feature.problem}});
}

NIGHTGLASS_JSON_MEMBERS(BuildInfo, type, compiler, target, cuda, cuda_architectures)
NIGHTGLASS_JSON_MEMBERS(HostInfo, system, cores, instruction_sets, int8_instructions, bf16_instructions, environment)

static void to_json(Json& json, const KnownModel& model) {
  json = NIGHTGLASS_MEMBERS(model, name, cfg, weights);
  json["names_file"] = model.names;
  json.update(NIGHTGLASS_MEMBERS(model, bytes, pulled));
}

static void to_json(Json& json, const std::vector<KnownModel>& models) {
  json["models"] = Json::array_t(models.begin(), models.end());
}

static void to_json(Json& json, const Counts& counts) {
  json = {{"tp", counts.true_positives}, {"fp", counts.false_positives}, {"fn", counts.false_negatives}};
  json.update(NIGHTGLASS_MEMBERS(counts, precision, recall, f1, average_iou));
}

static void to_json(Json& json, const DetectorFigures::Class& one) {
  json = NIGHTGLASS_MEMBERS(one, truths, average_precision);
  json.update(one.counts);
  json.update(one.coco);
  json.update(best_threshold_keys(one.best_threshold));
  json["curve"] = curve_corners(one.curve);
}

static void to_json(Json& json, const ModelInfo& model) {
  json = NIGHTGLASS_MEMBERS(model, name, cfg, weights, names_file, input, detector);
  json["classes"] = model.names.size();
  json.update(NIGHTGLASS_MEMBERS(model, letterbox, bflops, device, precision, calibration, made_up_calibration,
                                 int8_share, threads, max_contexts, max_batch, weights_bytes, context_bytes, max_bytes,
                                 warnings, layers));
}

static void to_json(Json& json, const CalibrationFile& file) {
  json = NIGHTGLASS_MEMBERS(file, path, images, int8_layers, float_layers, int8_share, error);
  if (!file.score_before) return;
  json[file.detector ? "map_before" : "top1_before"] = file.score_before;
  json[file.detector ? "map_after" : "top1_after"] = file.score_after;
}

static void to_json(Json& json, const TrainResult& result) {
  constexpr std::array kEndings{"finished", "out_of_patience", "stopped"};
  json["ending"] = kEndings[static_cast<std::size_t>(result.ending)];
  json.update(NIGHTGLASS_MEMBERS(result, weights, iteration, average_loss));
  if (result.best_score) json.update(NIGHTGLASS_MEMBERS(result, best_score, best_weights));
  if (!result.report.empty()) json.update(NIGHTGLASS_MEMBERS(result, folder, report));
}

static void to_json(Json& json, const PreparedRun& run) {
  json = NIGHTGLASS_MEMBERS(run, folder, data, cfg, names, weights, batch, iterations, problems);
  json.update(NIGHTGLASS_MEMBERS(run.size, width, height));
}

template <class Class>
static Json by_class(const std::vector<Class>& classes, const std::vector<std::string>& names) {
  Json list = Json::array();
  for (std::size_t id = 0; id < classes.size(); ++id) {
    list.push_back({{"class_id", id}, {"name", names[id]}});
    list.back().update(classes[id]);
  }
  return list;
}

static void to_json(Json& json, const CheckReport& report) {
  json = NIGHTGLASS_MEMBERS(report, ok, problems, detector, format, held_out);
  for (const ListSummary& list : report.lists) {
    json[list.key] = NIGHTGLASS_MEMBERS(list, path, images, left_out, backgrounds, boxes, boxes_over_edge);
    json[list.key]["classes"] = by_class(list.classes, report.names);
  }
}

namespace cli {

NIGHTGLASS_JSON_MEMBERS(FailureReport, source, error)
NIGHTGLASS_JSON_MEMBERS(RunReport::Output, path, shape)
NIGHTGLASS_JSON_MEMBERS(RunReport, outputs)

NIGHTGLASS_JSON_MEMBERS(PrecisionGain, precision, network_ms, speedup)

static void to_json(Json& json, const DoctorReport& report) {
  json = NIGHTGLASS_MEMBERS(report.system, version, build, host, devices, features, video_decoders);
  json["gains"] = report.gains;
}

static Json found_in(const Subject& subject, const char* key, Json found) {
  Json json{{"source", subject.source}, {"width", subject.size.width}, {"height", subject.size.height}};
  json[key] = std::move(found);
  if (!subject.drawn.empty()) json["drawn"] = subject.drawn;
  return json;
}

static void to_json(Json& json, const DetectReport& report) {
  json = found_in(report, "detections", report.detections);
  for (std::size_t i = 0; i < report.track_ids.size(); ++i) json["detections"][i]["track_id"] = report.track_ids[i];
  for (std::size_t i = 0; i < report.crops.size(); ++i) json["detections"][i]["crop"] = report.crops[i];
  if (!report.counts.empty()) json["counts"] = report.counts;
  if (!report.labels.empty()) json["labels"] = report.labels;
}

static void to_json(Json& json, const ClassifyReport& report) {
  json = found_in(report, "classes", report.classes);
}

static void to_json(Json& json, const BenchReport& report) {
  json = NIGHTGLASS_MEMBERS(report, network_ms, frame_ms, images_per_second);
  json.update(NIGHTGLASS_MEMBERS(report.model, device, precision, device_description, threads));
  json["model"] = report.model.name;
  json.update(NIGHTGLASS_MEMBERS(report.model, input, bflops, seeded_weights, made_up_calibration));
  json.update(NIGHTGLASS_MEMBERS(report, batch, runs, peak_resident_bytes));
  if (report.callers > 0) json["callers"] = report.callers;
  if (report.workload) json.update(NIGHTGLASS_MEMBERS(*report.workload, threshold, candidates));
  if (!report.steps.empty()) json["steps"] = report.steps;
  if (!report.gains.empty()) json["gains"] = report.gains;
}

static void to_json(Json& json, const EvalReport& report) {
  const Evaluation& evaluation = report.evaluation;
  if (const auto& figures = evaluation.detector) {
    json["map"] = figures->map;
    json.update(figures->coco);
    json.update(figures->counts);
    json.update(best_threshold_keys(figures->best_threshold));
    json["classes"] = by_class(figures->classes, evaluation.names);
    json.update(NIGHTGLASS_MEMBERS(*figures, truths_by_size, threshold_curve, worst_images, suspect_labels));
    for (const auto& [kind, count] : figures->suspect_counts) json["suspect_counts"][suspicion_name(kind)] = count;
    json["confusion_cells"] = figures->confusion;
    json["confusion"] = dense_matrix(figures->confusion, figures->classes.size(), true);
  }
  if (const auto& figures = evaluation.classifier) {
    json = NIGHTGLASS_MEMBERS(*figures, top1, topk, k);
    json["classes"] = by_class(figures->classes, evaluation.names);
    json["worst_images"] = figures->worst_images;
    json["confusion_cells"] = figures->confusion;
    json["confusion"] = dense_matrix(figures->confusion, figures->classes.size(), false);
  }
  json.update(NIGHTGLASS_MEMBERS(evaluation, images, problems, report));
}

static void to_json(Json& json, const AnchorsReport& report) {
  json = report.found;
}

/// These keys are formatted apart, since Json's floats would not tell a camera's frames apart after a week.
static std::string moment_keys(const Report& report) {
  const Subject* subject = std::get_if<DetectReport>(&report);
  if (subject == nullptr) subject = std::get_if<ClassifyReport>(&report);
  if (subject == nullptr || !subject->moment) return "";
  const auto& [frame, time, dropped] = *subject->moment;
  return fmt::format(R"(,"frame":{},"time":{:.6f}{})", frame, time,
                     dropped ? fmt::format(R"(,"dropped":{})", *dropped) : "");
}

/// JSON lets the controls from U+007F to U+009F stand, but a terminal would obey them.
static std::string escape_high_controls(std::string_view utf8) {
  std::string result;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    const bool two_bytes = utf8[i] == '\xc2' && static_cast<unsigned char>(utf8[i + 1]) < 0xa0;
    if (two_bytes) ++i;
    if (two_bytes || utf8[i] == '\x7f') {
      result += fmt::format("\\u{:04x}", static_cast<unsigned char>(utf8[i]));
    } else {
      result += utf8[i];
    }
  }
  return result;
}

std::string to_json(const Report& report) {
  std::string line = escape_high_controls(dump(std::visit([](const auto& kind) { return Json(kind); }, report)));
  return line.insert(line.size() - 1, moment_keys(report)) + "\n";
}

}  // namespace cli
}  // namespace nightglass
