// The only file that includes nlohmann-json, which is slow to compile.

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "reports.h"

namespace nightglass::cli {
namespace {

// Keys stay in order. Numbers are floats, so that they print with just the digits that tell one float from the next.
using Json =
    nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, std::int64_t, std::uint64_t, float>;

Json path_or_null(const std::filesystem::path& path) {
  return path.empty() ? Json() : Json(path.string());
}

Json as_json(const Shape& shape) {
  return {shape.channels, shape.height, shape.width};
}

Json as_json(const Detection& found) {
  return {{"class_id", found.class_id},
          {"name", found.name},
          {"score", found.score},
          {"box", {found.box.left, found.box.top, found.box.width, found.box.height}}};
}

Json as_json(const Classification& found) {
  return {{"class_id", found.class_id}, {"name", found.name}, {"score", found.score}};
}

Json as_json(const RunReport::Output& output) {
  return {{"path", output.path.string()}, {"shape", output.shape}};
}

Json as_json(const OnnxTensor& tensor) {
  return {{"name", tensor.name}, {"type", tensor.type}, {"shape", tensor.shape}};
}

Json as_json(const LayerInfo& layer) {
  return {{"section", layer.section},
          {"details", layer.details},
          {"output", as_json(layer.output)},
          {"bflops", layer.bflops}};
}

Json as_json(const StepTiming& step) {
  return {{"layer", step.layer},
          {"kernel", step.kernel},
          {"output", as_json(step.output)},
          {"bflops", step.bflops},
          {"ms", step.milliseconds}};
}

Json as_json(const DeviceInfo& device) {
  return {{"id", device.id},
          {"description", device.description},
          {"usable", device.problem.empty()},
          {"problem", device.problem},
          {"precisions", device.precisions},
          {"total_bytes", device.total_bytes},
          {"free_bytes", device.free_bytes}};
}

Json as_json(const Feature& feature) {
  return {{"name", feature.name},
          {"library", feature.library},
          {"usable", feature.problem.empty()},
          {"problem", feature.problem}};
}

Json as_json(const KnownModel& model) {
  return {{"name", model.name},
          {"cfg", path_or_null(model.cfg)},
          {"weights", path_or_null(model.weights)},
          {"names_file", path_or_null(model.names)},
          {"bytes", model.bytes ? Json(*model.bytes) : Json()},
          {"pulled", model.pulled}};
}

Json as_json(const Problem& problem) {
  return {{"severity", severity_name(problem.severity)},
          {"kind", problem.kind},
          {"count", problem.count},
          {"messages", problem.messages}};
}

Json as_json(const Counts& counts) {
  return {{"tp", counts.true_positives},      {"fp", counts.false_positives}, {"fn", counts.false_negatives},
          {"precision", counts.precision},    {"recall", counts.recall},      {"f1", counts.f1},
          {"average_iou", counts.average_iou}};
}

Json as_json(const CocoFigures& coco) {
  const auto figure = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  return {{"ap", figure(coco.ap)},
          {"ap50", figure(coco.ap50)},
          {"ap75", figure(coco.ap75)},
          {"ap_small", figure(coco.ap_small)},
          {"ap_medium", figure(coco.ap_medium)},
          {"ap_large", figure(coco.ap_large)},
          {"ar1", figure(coco.ar1)},
          {"ar10", figure(coco.ar10)},
          {"ar100", figure(coco.ar100)},
          {"ar_small", figure(coco.ar_small)},
          {"ar_medium", figure(coco.ar_medium)},
          {"ar_large", figure(coco.ar_large)}};
}

Json as_json(const ListSummary::Class& one) {
  return {{"images", one.images}, {"boxes", one.boxes}};
}

Json as_json(const DetectorFigures::Class& one) {
  Json json{{"truths", one.truths}, {"average_precision", one.average_precision}};
  json.update(as_json(one.counts));
  json.update(as_json(one.coco));
  return json;
}

Json as_json(const ClassifierFigures::Class& one) {
  return {{"images", one.images}, {"top1", one.top1}, {"topk", one.topk}};
}

Json as_json(const Anchor& anchor) {
  return {anchor.width, anchor.height};
}

template <class Class>
Json by_class(const std::vector<Class>& classes, const std::vector<std::string>& names) {
  Json list = Json::array();
  for (std::size_t id = 0; id < classes.size(); ++id) {
    list.push_back({{"class_id", id}, {"name", names[id]}});
    list.back().update(as_json(classes[id]));
  }
  return list;
}

template <class Item>
Json as_json(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(as_json(item));
  return list;
}

Json found_in(const Subject& subject, const char* key, Json found) {
  Json json{{"source", subject.source}, {"width", subject.size.width}, {"height", subject.size.height}};
  json[key] = std::move(found);
  if (!subject.drawn.empty()) json["drawn"] = subject.drawn.string();
  return json;
}

Json as_json(const DetectReport& report) {
  return found_in(report, "detections", as_json(report.detections));
}

Json as_json(const ClassifyReport& report) {
  return found_in(report, "classes", as_json(report.classes));
}

Json as_json(const FailureReport& report) {
  return {{"source", report.source}, {"error", report.error}};
}

Json as_json(const RunReport& report) {
  return {{"outputs", as_json(report.outputs)}};
}

Json as_json(const OnnxFile& file) {
  return {{"path", file.path.string()},
          {"bytes", file.bytes},
          {"opset", file.opset},
          {"inputs", as_json(file.inputs)},
          {"outputs", as_json(file.outputs)}};
}

Json as_json(const ModelInfo& model) {
  return {{"name", model.name},
          {"cfg", path_or_null(model.cfg)},
          {"weights", path_or_null(model.weights)},
          {"names_file", path_or_null(model.names_file)},
          {"input", as_json(model.input)},
          {"detector", model.detector},
          {"classes", model.names.size()},
          {"letterbox", model.letterbox},
          {"bflops", model.bflops},
          {"device", model.device},
          {"precision", model.precision},
          {"threads", model.threads},
          {"max_contexts", model.max_contexts},
          {"max_batch", model.max_batch},
          {"weights_bytes", model.weights_bytes},
          {"context_bytes", model.context_bytes},
          {"max_bytes", model.max_bytes},
          {"warnings", model.warnings},
          {"layers", as_json(model.layers)}};
}

Json as_json(const BenchReport& report) {
  Json json{{"network_ms", report.network_ms},
            {"frame_ms", report.frame_ms},
            {"images_per_second", report.images_per_second},
            {"device", report.model.device},
            {"precision", report.model.precision},
            {"device_description", report.model.device_description},
            {"threads", report.model.threads},
            {"model", report.model.name},
            {"input", as_json(report.model.input)},
            {"bflops", report.model.bflops},
            {"seeded_weights", report.model.seeded_weights},
            {"batch", report.batch},
            {"runs", report.runs},
            {"peak_resident_bytes", report.peak_resident_bytes}};
  if (report.callers > 0) json["callers"] = report.callers;
  if (report.workload) {
    json["threshold"] = report.workload->threshold;
    json["candidates"] = report.workload->candidates;
  }
  if (!report.steps.empty()) json["steps"] = as_json(report.steps);
  return json;
}

Json as_json(const CheckReport& report) {
  Json json{{"ok", report.ok}, {"problems", as_json(report.problems)}, {"detector", report.detector}};
  for (const ListSummary& list : report.lists) {
    json[list.key] = {{"path", list.path.string()},
                      {"images", list.images},
                      {"left_out", list.left_out},
                      {"backgrounds", list.backgrounds},
                      {"boxes", list.boxes},
                      {"boxes_over_edge", list.boxes_over_edge},
                      {"classes", by_class(list.classes, report.names)}};
  }
  return json;
}

Json as_json(const EvalReport& report) {
  const Evaluation& evaluation = report.evaluation;
  Json json;
  if (const auto& figures = evaluation.detector) {
    json["map"] = figures->map;
    json.update(as_json(figures->coco));
    json.update(as_json(figures->counts));
    json["classes"] = by_class(figures->classes, evaluation.names);
  }
  if (const auto& figures = evaluation.classifier) {
    json = {{"top1", figures->top1},
            {"topk", figures->topk},
            {"k", figures->k},
            {"classes", by_class(figures->classes, evaluation.names)}};
  }
  json["images"] = evaluation.images;
  json["problems"] = as_json(evaluation.problems);
  return json;
}

Json as_json(const AnchorsReport& report) {
  return {{"anchors", as_json(report.found.anchors)},
          {"average_iou", report.found.average_iou},
          {"cfg_line", report.found.cfg_line},
          {"boxes_by_class", report.found.boxes_by_class},
          {"problems", as_json(report.found.problems)}};
}

Json as_json(const TrainResult& result) {
  constexpr std::array kEndings{"finished", "out_of_patience", "stopped"};
  Json object{{"ending", kEndings[static_cast<std::size_t>(result.ending)]},
              {"weights", result.weights.string()},
              {"iteration", result.iteration},
              {"average_loss", result.average_loss}};
  if (result.best_score) {
    object["best_score"] = *result.best_score;
    object["best_weights"] = result.best_weights.string();
  }
  return object;
}

Json as_json(const std::vector<KnownModel>& models) {
  return {{"models", as_json<KnownModel>(models)}};
}

Json as_json(const DoctorReport& report) {
  return {{"version", report.version}, {"devices", as_json(report.devices)}, {"features", as_json(report.features)}};
}

/// These keys are written by hand, since a float would not tell a camera's frames apart after a week.
std::string moment_keys(const Report& report) {
  const Subject* subject = std::get_if<DetectReport>(&report);
  if (subject == nullptr) subject = std::get_if<ClassifyReport>(&report);
  if (subject == nullptr || !subject->moment) return "";
  const auto& [frame, time, dropped] = *subject->moment;
  return fmt::format(R"(,"frame":{},"time":{:.6f}{})", frame, time,
                     dropped ? fmt::format(R"(,"dropped":{})", *dropped) : "");
}

/// JSON lets the controls from U+007F to U+009F stand, but a terminal would obey them.
std::string escape_high_controls(std::string_view utf8) {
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

}  // namespace

std::string to_json(const Report& report) {
  const Json json = std::visit([](const auto& kind) { return as_json(kind); }, report);
  std::string line = escape_high_controls(json.dump(-1, ' ', false, Json::error_handler_t::replace));
  return line.insert(line.size() - 1, moment_keys(report)) + "\n";
}

}  // namespace nightglass::cli
