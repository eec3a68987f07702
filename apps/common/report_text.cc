#include <fmt/ranges.h>

#include <numeric>

#include "console.h"
#include "reports.h"
#include "table.h"

namespace nightglass::cli {
namespace {

std::string memory_text(std::size_t bytes) {
  const double kibibytes = static_cast<double>(bytes) / 1024;
  if (kibibytes < 1024) return fmt::format("{:.1f} KiB", kibibytes);
  if (kibibytes < 1024 * 1024) return fmt::format("{:.1f} MiB", kibibytes / 1024);
  return fmt::format("{:.2f} GiB", kibibytes / (1024 * 1024));
}

/// Width first, as in Darknet's own table.
std::string shape_text(const Shape& shape) {
  return fmt::format("{}x{}x{}", shape.width, shape.height, shape.channels);
}

std::string percent(double fraction) {
  return fmt::format("{:.1f}%", 100 * fraction);
}

std::string heading(const Subject& subject) {
  const std::optional<Moment>& moment = subject.moment;
  return fmt::format("{}{}: {}x{}", printable(subject.source),
                     moment ? fmt::format(", frame {} at {:.2f} s", moment->frame, moment->time) : "",
                     subject.size.width, subject.size.height);
}

std::string as_text(const DetectReport& report) {
  Table table("<><<<<");
  for (std::size_t i = 0; const auto& [class_id, name, score, box] : report.detections) {
    const TrackId id = report.track_ids.empty() ? -1 : report.track_ids[i++];
    table.add({id < 0 ? name : fmt::format("{} #{}", name, id), percent(score), fmt::format("left {:.0f}", box.left),
               fmt::format("top {:.0f}", box.top), fmt::format("width {:.0f}", box.width),
               fmt::format("height {:.0f}", box.height)});
  }
  return fmt::format("{}, {}\n{}", heading(report), count_of(report.detections.size(), "detection"), table.text("  "));
}

std::string as_text(const ClassifyReport& report) {
  Table table("<>");
  for (const Classification& found : report.classes) table.add({found.name, percent(found.score)});
  return fmt::format("{}\n{}", heading(report), table.text("  "));
}

/// People read of failures on standard error.
std::string as_text(const FailureReport& /*report*/) {
  return "";
}

std::string as_text(const RunReport& report) {
  Table table("<<");
  for (const auto& [path, shape] : report.outputs) table.add({path.string(), fmt::to_string(fmt::join(shape, "x"))});
  return table.text();
}

std::string as_text(const OnnxFile& file) {
  Table table("<<<<");
  for (const auto& [role, tensors] : {std::pair("input", &file.inputs), std::pair("output", &file.outputs)}) {
    for (const auto& [name, type, extents] : *tensors) {
      const std::string sizes = fmt::to_string(fmt::join(extents.begin() + 1, extents.end(), " x "));
      table.add({role, name, type, sizes.empty() ? "batch" : "batch x " + sizes});
    }
  }
  return fmt::format("{}: {}, opset {}\n", printable(file.path.string()), memory_text(file.bytes), file.opset) +
         table.text("  ");
}

std::string as_text(const CalibrationFile& file) {
  Table facts("<<");
  facts.add({"Calibration", fmt::format("{}, from {}", file.path.string(), count_of(file.images, "picture"))});
  facts.add({"In int8", fmt::format("{}, with {} of the arithmetic", count_of(file.int8_layers.size(), "layer"),
                                    percent(file.int8_share))});
  if (!file.float_layers.empty()) {
    facts.add({"In float", fmt::format("{} that would lose too much: {}", count_of(file.float_layers.size(), "layer"),
                                       fmt::join(file.float_layers, ", "))});
  }
  facts.add({"Error", percent(file.error) + (file.detector ? " of the scores and boxes" : " of the output")});
  if (file.score_before && file.score_after) {
    facts.add({file.detector ? "mAP@0.5" : "Top-1", fmt::format("{:.4f} before, in fp32, and {:.4f} after, in int8",
                                                                *file.score_before, *file.score_after)});
  }
  return facts.text();
}

void add_calibration(Table& facts, const ModelInfo& model) {
  if (model.precision != "int8") return;
  facts.add({"Calibration",
             fmt::format("{}, with {} of the arithmetic in int8",
                         model.made_up_calibration ? "none found, so a made-up one" : model.calibration.string(),
                         percent(model.int8_share))});
}

/// How to get it, and how much it is.
std::string gain_text(const PrecisionGain& gain) {
  return fmt::format("--precision {} has {:.1f} times the speed{}", gain.precision, gain.speedup,
                     gain.precision == "int8" ? ", after `nightglass quantize MODEL PICTURES`" : "");
}

std::string as_text(const ModelInfo& model) {
  Table layers("><<>>");
  layers.add({"layer", "section", "details", "output", "BFLOPs"});
  for (int index = 0; const LayerInfo& layer : model.layers) {
    layers.add({std::to_string(index++), layer.section, layer.details, shape_text(layer.output),
                layer.bflops > 0 ? fmt::format("{:.3f}", layer.bflops) : ""});
  }

  Table facts("<<");
  facts.add({"Model", fmt::format("{}: {} with {}", model.name, model.detector ? "a detector" : "a classifier",
                                  count_of(model.names.size(), "class"))});
  if (!model.cfg.empty()) {
    facts.add({"Cfg", model.cfg.string()});
    facts.add({"Weights", model.weights.empty() ? "none found" : model.weights.string()});
    facts.add({"Names", model.names_file.empty() ? "none found" : model.names_file.string()});
  }
  facts.add({"Input", shape_text(model.input) + (model.letterbox ? ", letterboxed" : "")});
  facts.add({"Work", fmt::format("{:.3f} BFLOPs an image", model.bflops)});
  facts.add({"Device", describe_device(model)});
  add_calibration(facts, model);
  facts.add({"Memory", fmt::format("{} for one caller: {} of weights and {} of working memory",
                                   memory_text(model.weights_bytes + model.context_bytes),
                                   memory_text(model.weights_bytes), memory_text(model.context_bytes))});
  facts.add({"", fmt::format("{} at most, with {} of {} at once", memory_text(model.max_bytes),
                             count_of(model.max_contexts, "batch"), count_of(model.max_batch, "image"))});
  return layers.text() + "\n" + facts.text();
}

std::string profile_text(const std::vector<StepTiming>& steps) {
  StepTiming total;
  for (const StepTiming& step : steps) {
    total.milliseconds += step.milliseconds;
    total.bflops += step.bflops;
  }
  Table table("><>>>>");
  const auto add = [&](const std::string& layer, const std::string& output, const StepTiming& step) {
    const bool has_rate = step.bflops > 0 && step.milliseconds > 0;
    table.add({layer, step.kernel, output, fmt::format("{:.3f}", step.milliseconds),
               percent(step.milliseconds / total.milliseconds),
               has_rate ? fmt::format("{:.1f}", 1000 * step.bflops / step.milliseconds) : ""});
  };
  table.add({"layer", "kernel", "output", "ms", "share", "GFLOP/s"});
  for (const StepTiming& step : steps) add(std::to_string(step.layer), shape_text(step.output), step);
  add("all", "", total);
  return table.text() + "\n";
}

std::string as_text(const BenchReport& report) {
  const ModelInfo& model = report.model;
  Table facts("<<");
  facts.add({"Model", fmt::format("{}, {}, {:.3f} BFLOPs{}", model.name, shape_text(model.input), model.bflops,
                                  model.seeded_weights ? ", seeded weights" : "")});
  facts.add({"Device", describe_device(model)});
  add_calibration(facts, model);
  facts.add(
      {"Network", fmt::format("{:.3f} ms for {} ({:.1f} GFLOP/s), the median of {}", report.network_ms,
                              count_of(report.batch, "image"), 1000 * model.bflops * report.batch / report.network_ms,
                              count_of(report.runs, "run"))});
  const std::string goal =
      report.workload ? fmt::format("boxes, with {} at threshold {:.4g}",
                                    count_of(report.workload->candidates, "candidate"), report.workload->threshold)
                      : "classes";
  facts.add({"Frame", fmt::format("{:.3f} ms from {}x{} to {}", report.frame_ms, report.frame.width,
                                  report.frame.height, goal)});
  facts.add({"Rate", fmt::format("{:.1f} images a second, {}", report.images_per_second,
                                 report.callers > 0 ? "as frames from " + count_of(report.callers, "caller")
                                                    : "through the network")});
  facts.add({"Memory", memory_text(report.peak_resident_bytes) + " resident at the peak"});
  for (const PrecisionGain& gain : report.gains)
    facts.add({"In " + gain.precision, fmt::format("{:.3f} ms: {}", gain.network_ms, gain_text(gain))});
  return (report.steps.empty() ? "" : profile_text(report.steps)) + facts.text();
}

std::string list_text(const ListSummary& list, bool detector) {
  std::string text = count_of(list.images, "image");
  if (list.backgrounds > 0) text += fmt::format(" ({} background)", list.backgrounds);
  if (detector) text += ", " + count_of(list.boxes, "box");
  if (list.boxes_over_edge > 0) text += fmt::format(" ({} partly outside the image)", list.boxes_over_edge);
  if (list.left_out > 0) text += fmt::format(", {} left out", count_of(list.left_out, "image"));
  return text;
}

std::string as_text(const CheckReport& report) {
  Table classes("><>>>>>>");
  Table lists("<<<");
  std::vector<std::string> heading{"id", "class"};
  for (const ListSummary& list : report.lists) {
    lists.add({list.key, report.held_out && list.key == "valid" ? "(held out)" : list.path.string(),
               list_text(list, report.detector)});
    heading.push_back(list.key + " images");
    if (report.detector) heading.emplace_back("boxes");
  }
  classes.add(heading);
  for (std::size_t id = 0; id < report.names.size(); ++id) {
    std::vector row{std::to_string(id), report.names[id]};
    for (const ListSummary& list : report.lists) {
      row.push_back(std::to_string(list.classes[id].images));
      if (report.detector) row.push_back(std::to_string(list.classes[id].boxes));
    }
    classes.add(row);
  }
  const auto total = [&](Severity severity) {
    std::size_t count = 0;
    for (const Problem& problem : report.problems) count += problem.severity == severity ? problem.count : 0;
    return count_of(count, severity_name(severity));
  };
  return fmt::format("{}{}, {}\n", report.lists.empty() ? "" : classes.text() + "\n" + lists.text() + "\n",
                     total(Severity::error), total(Severity::warning));
}

std::string figure(std::optional<double> value) {
  return value ? fmt::format("{:.4f}", *value) : "-";
}

std::string detector_text(const DetectorFigures& figures, const EvalReport& report) {
  const std::string map = fmt::format("AP@{}", report.iou);
  Table table("><>>>>>>>>>>");
  const auto add = [&](const std::string& id, const std::string& name, double average, const Counts& counts,
                       const CocoFigures& coco) {
    table.add({id, name, std::to_string(counts.true_positives + counts.false_negatives), figure(average),
               std::to_string(counts.true_positives), std::to_string(counts.false_positives),
               std::to_string(counts.false_negatives), fmt::format("{:.2f}", counts.precision),
               fmt::format("{:.2f}", counts.recall), fmt::format("{:.2f}", counts.f1), figure(coco.ap),
               figure(coco.ap50)});
  };
  table.add({"id", "class", "boxes", map, "TP", "FP", "FN", "precision", "recall", "F1", "COCO AP", "AP50"});
  for (std::size_t id = 0; const DetectorFigures::Class& one : figures.classes) {
    add(std::to_string(id), report.evaluation.names[id], one.average_precision, one.counts, one.coco);
    ++id;
  }
  add("", "all", figures.map, figures.counts, figures.coco);

  const CocoFigures& coco = figures.coco;
  Table facts("<<");
  facts.add({"Images", std::to_string(report.evaluation.images)});
  facts.add({"Darknet", fmt::format("m{} {}", map, figure(figures.map))});
  facts.add({"", fmt::format("above a score of {}: precision {:.2f}, recall {:.2f}, F1 {:.2f}, average IoU {:.2f}",
                             report.threshold, figures.counts.precision, figures.counts.recall, figures.counts.f1,
                             figures.counts.average_iou)});
  facts.add({"COCO", fmt::format("AP {}, AP50 {}, AP75 {}, AR100 {}", figure(coco.ap), figure(coco.ap50),
                                 figure(coco.ap75), figure(coco.ar100))});
  facts.add({"", fmt::format("AP by size: small {}, medium {}, large {}", figure(coco.ap_small), figure(coco.ap_medium),
                             figure(coco.ap_large))});
  if (const auto& best = figures.best_threshold) {
    facts.add(
        {"Best F1", fmt::format("above a score of {}, matched as for AP: precision {:.2f}, recall {:.2f}, F1 {:.2f}",
                                best->threshold, best->precision, best->recall, best->f1)});
  }
  std::size_t suspects = 0;
  for (const auto& [kind, count] : figures.suspect_counts) suspects += count;
  if (suspects > 0) {
    facts.add({"Labels", fmt::format("{} suspect", suspects) +
                             (report.evaluation.report.empty() ? "; --report DIR shows them" : "")});
  }
  return table.text() + "\n" + facts.text();
}

std::string as_text(const EvalReport& report) {
  const Evaluation& evaluation = report.evaluation;
  if (evaluation.detector) return detector_text(*evaluation.detector, report);
  const ClassifierFigures& figures = *evaluation.classifier;
  Table table("><>>>");
  table.add({"id", "class", "images", "top-1", fmt::format("top-{}", figures.k)});
  for (std::size_t id = 0; const auto& [images, top1, topk] : figures.classes) {
    table.add({std::to_string(id), evaluation.names[id], std::to_string(images), images > 0 ? figure(top1) : "-",
               images > 0 ? figure(topk) : "-"});
    ++id;
  }
  table.add({"", "all", std::to_string(evaluation.images), figure(figures.top1), figure(figures.topk)});
  return table.text();
}

/// For a command that the user may paste.
std::string shell_word(const std::filesystem::path& path) {
  const std::string text = printable(path.generic_string());
  const auto is_plain = [](char c) {
    return is_alphanumeric(c) || std::string_view("/._-+:").find(c) != std::string_view::npos;
  };
  return std::ranges::all_of(text, is_plain) ? text : "'" + replace_all(text, "'", "'\\''") + "'";
}

std::string as_text(const TrainResult& result) {
  using Ending = TrainResult::Ending;
  const char* ending = result.ending == Ending::stopped ? "Stopped" : "Finished";
  if (result.ending == Ending::out_of_patience) ending = "No longer improving";
  std::string text = fmt::format("{} at iteration {}, with an average loss of {:.4g}: {}\n", ending, result.iteration,
                                 result.average_loss, printable(result.weights.string()));
  if (result.best_score)
    text += fmt::format("The best score was {:.4f}: {}\n", *result.best_score, printable(result.best_weights.string()));
  if (!result.report.empty()) {
    text += fmt::format("See where it fails in {}, and use it with: nightglass detect {} PICTURE\n",
                        printable(result.report.string()), shell_word(result.folder));
  }
  return result.ending == Ending::stopped ? text + "The same command with --resume goes on from there\n" : text;
}

std::string as_text(const PreparedRun& run) {
  return fmt::format(
      "Prepared {0} of {1} at {2}x{3} in {4}. To train from these files, run one of\n"
      "  nightglass train {5} {6} --weights {7} --map\n"
      "  darknet detector train {5} {6} {7} -map\n",
      count_of(run.iterations, "iteration"), count_of(run.batch, "image"), run.size.width, run.size.height,
      printable(run.folder.string()), shell_word(run.data), shell_word(run.cfg), shell_word(run.weights));
}

/// All of it can be pasted into a cfg.
std::string as_text(const AnchorsReport& report) {
  const Anchors& found = report.found;
  const std::size_t boxes = std::reduce(found.boxes_by_class.begin(), found.boxes_by_class.end());
  return fmt::format(
      "# Boxes by class: {}\n# At {}x{}, the average IoU of {} with their best anchors is {}\n{}\nnum={}\n",
      fmt::join(found.boxes_by_class, ", "), report.size.width, report.size.height, count_of(boxes, "box"),
      percent(found.average_iou), found.cfg_line, found.anchors.size());
}

std::string as_text(const KnownModel& model) {
  std::string paths;
  for (const std::filesystem::path& path : {model.cfg, model.names, model.weights}) {
    if (!path.empty()) paths += printable(path.string()) + "\n";
  }
  return paths;
}

std::string as_text(const std::vector<KnownModel>& models) {
  Table table("<><<");
  for (const KnownModel& model : models) {
    table.add({model.name, model.bytes ? memory_text(*model.bytes) : "", model.cfg.empty() ? "weights only" : "",
               model.pulled ? "pulled" : ""});
  }
  return table.text();
}

std::string list_text(const std::vector<std::string>& names) {
  return names.empty() ? "none" : join(names, ", ");
}

std::string machine_text(const BuildInfo& build, const HostInfo& host) {
  Table table("<<");
  table.add({"Build", fmt::format("{}, by {} for {}", build.type, build.compiler, build.target)});
  if (!build.cuda.empty())
    table.add({"", fmt::format("CUDA {} for {}", build.cuda, list_text(build.cuda_architectures))});
  table.add({"System", fmt::format("{}; {}", host.system, count_of(host.cores, "core"))});
  table.add({"Instructions", list_text(host.instruction_sets) + "; the first is in use"});
  table.add({"  for int8", list_text(host.int8_instructions)});
  table.add({"  for bf16", list_text(host.bf16_instructions)});
  if (!host.environment.empty()) table.add({"Environment", join(host.environment, " ")});
  return table.text();
}

std::string devices_text(const std::vector<DeviceChoice>& choices) {
  Table table("<<");
  for (const auto& [device, chosen, reason] : choices) {
    if (!device.problem.empty()) {
      table.add({device.id, device.description + (device.description.empty() ? "cannot be used" : ": cannot be used")});
      table.add({"", reason});
      continue;
    }
    std::string details = list_text(device.precisions);
    if (device.total_bytes > 0) {
      details += fmt::format("; {} of {} free", memory_text(device.free_bytes), memory_text(device.total_bytes));
    }
    table.add({device.id, device.description});
    table.add({"", details});
    table.add({"", fmt::format("used {}: {}", chosen ? "by default" : "only with --device " + device.id, reason)});
  }
  return table.text();
}

std::string as_text(const DoctorReport& report) {
  const SystemReport& system = report.system;
  Table features("<<");
  for (const auto& [name, library, problem] : system.features) {
    features.add({name, library + problem});
    if (name == "video" && problem.empty()) features.add({"", "decoders: " + list_text(system.video_decoders)});
  }
  std::string gains = report.gains.empty() ? "" : "The CPU runs in fp32 unless told otherwise. With the demo model,\n";
  for (const PrecisionGain& gain : report.gains) gains += fmt::format("  {}\n", gain_text(gain));
  return fmt::format("nightglass {}\n\n{}\n{}\n{}\n{}--device auto chooses {}.\n", system.version,
                     machine_text(system.build, system.host), devices_text(system.devices), features.text(),
                     gains.empty() ? "" : gains + "\n",
                     std::ranges::find(system.devices, true, &DeviceChoice::chosen)->device.id);
}

}  // namespace

std::string to_text(const Report& report) {
  return std::visit([](const auto& kind) { return as_text(kind); }, report);
}

std::string counts_text(const ObjectCounts& counts) {
  std::string text;
  const auto add = [&](const char* kind, const auto& shapes, const auto& figures) {
    for (int number = 0; const auto& shape : shapes) {
      Table table("<<");
      for (const auto& row : shape.classes) table.add({row.name, figures(row)});
      text += fmt::format("{} {}: {}\n{}", kind, ++number, figures(total(shape)), table.text("  "));
    }
  };
  add("Line", counts.lines,
      [](const auto& row) { return fmt::format("{} forward, {} backward", row.forward, row.backward); });
  add("Zone", counts.zones, [](const auto& row) {
    return fmt::format("{} entered, {} inside, {:.1f} s in all", row.entries, row.occupancy, row.seconds);
  });
  return text;
}

std::string describe_device(const ModelInfo& model) {
  std::string text = fmt::format("{} ({}), {}", model.device, model.device_description, model.precision);
  if (model.device == "cpu") text += ", " + count_of(model.threads, "thread");
  return text;
}

}  // namespace nightglass::cli
