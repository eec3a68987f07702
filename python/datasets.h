#pragma once

// Checking, evaluation and anchors. Results go as tuples, in the order of the fields in _datasets.py.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "interpreter.h"
#include "nightglass/dataset.h"

namespace nightglass::python {

/// A class, so that its overloads can call each other in any order.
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
  static nb::object of(const Shape& s) { return record(s.channels, s.height, s.width); }
  static nb::object of(const Problem& p) {
    return record(severity_name(p.severity), p.kind, p.count, p.messages, p.text());
  }
  static nb::object of(const ListSummary::Class& c) { return record(c.images, c.boxes); }
  static nb::object of(const CheckReport& r) { return record(r.ok, r.problems, r.detector, r.names, r.lists); }
  static nb::object of(const CurvePoint& p) { return record(p.recall, p.precision); }
  static nb::object of(const DetectorFigures& f) { return record(f.map, f.counts, f.coco, f.classes); }
  static nb::object of(const ClassifierFigures::Class& c) { return record(c.images, c.top1, c.topk); }
  static nb::object of(const ClassifierFigures& f) { return record(f.k, f.top1, f.topk, f.classes); }
  static nb::object of(const Evaluation& e) { return record(e.problems, e.images, e.names, e.detector, e.classifier); }
  static nb::object of(const Anchor& a) { return record(a.width, a.height); }

  static nb::object of(const Anchors& a) {
    return record(a.problems, a.anchors, a.average_iou, a.boxes_by_class, a.cfg_line);
  }

  static nb::object of(const ListSummary& s) {
    return record(s.key, s.path.string(), s.images, s.left_out, s.backgrounds, s.boxes, s.boxes_over_edge, s.classes);
  }

  static nb::object of(const Counts& c) {
    return record(c.true_positives, c.false_positives, c.false_negatives, c.precision, c.recall, c.f1, c.average_iou);
  }

  static nb::object of(const CocoFigures& f) {
    return record(f.ap, f.ap50, f.ap75, f.ap_small, f.ap_medium, f.ap_large, f.ar1, f.ar10, f.ar100, f.ar_small,
                  f.ar_medium, f.ar_large);
  }

  static nb::object of(const DetectorFigures::Class& c) {
    return record(c.truths, c.average_precision, c.counts, c.coco, c.curve);
  }
};

inline void bind_datasets(nb::module_& module) {
  using namespace nb::literals;
  using Path = std::filesystem::path;
  using Pair = std::pair<int, int>;
  module.def(
      "check",
      [](const Path& data, const Path& cfg, const Path& weights, bool clear, const Path& names,
         std::optional<Pair> size, int threads, bool ignore_exif) {
        CheckOptions options{weights, clear, names, {}, threads, {ignore_exif}};
        if (size) options.size = Size{size->first, size->second};
        return ToPython::of(without_gil([&] { return check_dataset(data, cfg, options); }));
      },
      "data"_a, "cfg"_a, "weights"_a, "clear"_a, "names"_a, "size"_a.none(), "threads"_a, "ignore_exif"_a);
  module.def(
      "evaluate",
      [](const Path& data, const Model& model, const Path& list, const Path& names, const Path& annotations,
         const Path& plots, float iou, float threshold, int points, int top, std::optional<bool> letterbox,
         bool ignore_exif) {
        const EvaluateOptions options{list,      names,  annotations, plots,     iou,
                                      threshold, points, top,         letterbox, {ignore_exif}};
        return ToPython::of(without_gil([&] { return evaluate(data, model, options); }));
      },
      "data"_a, "model"_a, "list"_a, "names"_a, "annotations"_a, "plots"_a, "iou"_a, "threshold"_a, "points"_a, "top"_a,
      "letterbox"_a.none(), "ignore_exif"_a);
  module.def("anchors", [](const Path& data, int count, Pair size, std::uint32_t seed, int threads) {
    return ToPython::of(
        without_gil([&] { return find_anchors(data, {count, {size.first, size.second}, seed, threads}); }));
  });
}

}  // namespace nightglass::python
