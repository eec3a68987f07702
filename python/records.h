#pragma once

// The library's results as tuples, in the order of the fields of the package's classes.

#include "interpreter.h"
#include "nightglass/nightglass.h"

namespace nightglass::python {

using Path = std::filesystem::path;

/// Converts the library's values to Python's. A class, so that its overloads can call each other in any order.
struct ToPython {
  template <class... Fields>
  static nb::object record(const Fields&... fields) {
    return nb::make_tuple(of(fields)...);
  }

  template <class Number>
    requires std::is_arithmetic_v<Number>
  static nb::object of(Number value) {
    return nb::cast(value);
  }

  template <class Item>
  static nb::object of(const std::optional<Item>& item) {
    return item ? of(*item) : nb::none();
  }

  template <class Item>
  static nb::object of(const std::vector<Item>& items) {
    nb::list list;
    for (const Item& item : items) list.append(of(item));
    return nb::tuple(list);
  }

  static nb::object of(const std::string& text) { return to_str(text); }
  static nb::object of(const Path& path) { return to_str(path.string()); }
  static nb::object of(const Shape& s) { return record(s.channels, s.height, s.width); }
  static nb::object of(const LayerInfo& l) { return record(l.section, l.details, l.output, l.bflops); }
  static nb::object of(const OnnxTensor& t) { return record(t.name, t.type, t.shape); }
  static nb::object of(const KnownModel& m) { return record(m.name, m.cfg, m.weights, m.names, m.bytes, m.pulled); }
  static nb::object of(const Classification& c) { return record(c.class_id, c.score); }
  static nb::object of(const DeviceInfo& d) {
    return record(d.id, d.description, d.problem, d.precisions, d.total_bytes, d.free_bytes);
  }
  static nb::object of(const DeviceChoice& c) { return record(c.device, c.chosen, c.reason); }
  static nb::object of(const Feature& f) { return record(f.name, f.library, f.problem); }
  static nb::object of(const BuildInfo& b) {
    return record(b.type, b.compiler, b.target, b.cuda, b.cuda_architectures);
  }
  static nb::object of(const HostInfo& h) {
    return record(h.system, h.cores, h.instruction_sets, h.int8_instructions, h.bf16_instructions, h.environment);
  }
  static nb::object of(const SystemReport& r) {
    return record(r.version, r.build, r.host, r.devices, r.features, r.video_decoders);
  }
  static nb::object of(const Problem& p) {
    return record(severity_name(p.severity), p.kind, p.count, p.messages, p.text());
  }
  static nb::object of(const ListSummary::Class& c) { return record(c.images, c.boxes); }
  static nb::object of(const CheckReport& r) {
    return record(r.ok, r.problems, r.detector, r.names, r.lists, r.format, r.held_out);
  }
  static nb::object of(const Truth& t) { return record(t.class_id, t.box.x, t.box.y, t.box.width, t.box.height); }
  static nb::object of(const Example& e) {
    return record(e.image, e.size.width, e.size.height, e.label_file, e.class_id, e.truths, e.difficult, e.crowds);
  }
  static nb::object of(const CurvePoint& p) { return record(p.recall, p.precision); }
  static nb::object of(const ClassifierFigures::Class& c) { return record(c.images, c.top1, c.topk); }
  static nb::object of(const ClassifierFigures& f) {
    return record(f.k, f.top1, f.topk, f.classes, f.confusion, f.worst_images);
  }
  static nb::object of(const Evaluation& e) {
    return record(e.problems, e.images, e.names, e.detector, e.classifier, e.report);
  }
  static nb::object of(const Anchor& a) { return record(a.width, a.height); }

  static nb::object of(const Anchors& a) {
    return record(a.problems, a.anchors, a.average_iou, a.boxes_by_class, a.cfg_line);
  }

  static nb::object of(const ListSummary& s) {
    return record(s.key, s.path, s.images, s.left_out, s.backgrounds, s.boxes, s.boxes_over_edge, s.classes);
  }

  static nb::object of(const Counts& c) {
    return record(c.true_positives, c.false_positives, c.false_negatives, c.precision, c.recall, c.f1, c.average_iou);
  }

  static nb::object of(const CocoFigures& f) {
    return record(f.ap, f.ap50, f.ap75, f.ap_small, f.ap_medium, f.ap_large, f.ar1, f.ar10, f.ar100, f.ar_small,
                  f.ar_medium, f.ar_large);
  }

  static nb::object of(const DetectorFigures::Class& c) {
    return record(c.truths, c.average_precision, c.counts, c.coco, c.curve, c.best_threshold);
  }

  static nb::object of(const DetectorFigures& f) {
    nb::dict suspect_counts;
    for (const auto& [kind, count] : f.suspect_counts) suspect_counts[of(suspicion_name(kind))] = count;
    const auto [least, middle, most] = f.truths_by_size;
    return record(f.map, f.counts, f.coco, f.classes, f.best_threshold, f.threshold_curve, f.confusion, f.worst_images,
                  f.suspect_labels, nb::object(suspect_counts), record(least, middle, most));
  }

  static nb::object of(nb::object made) { return made; }
  static nb::object of(const Box& b) { return record(b.left, b.top, b.width, b.height); }
  static nb::object of(const Detection& d) { return record(d.class_id, d.name, d.score, d.box); }
  static nb::object of(const OperatingPoint& p) { return record(p.threshold, p.precision, p.recall, p.f1); }
  static nb::object of(const ConfusionCell& c) { return record(c.labelled, c.predicted, c.count); }
  static nb::object of(const LabelledBox& l) { return record(l.class_id, l.name, l.box); }
  static nb::object of(const JudgedBox& b) { return record(verdict_name(b.verdict), b.label, b.detection); }

  static nb::object of(const WorstImage& w) {
    return record(w.source, w.size.width, w.size.height, record(w.right, w.missed, w.false_positives, w.confused),
                  w.boxes);
  }

  static nb::object of(const SuspectLabel& s) {
    return record(suspicion_name(s.kind), s.source, s.label_file, s.label, s.detection, s.twin);
  }

  static nb::object of(const MisclassifiedImage& m) {
    return record(m.source, m.class_id, m.name, record(m.predicted.class_id, m.predicted.name, m.predicted.score));
  }
};

}  // namespace nightglass::python
