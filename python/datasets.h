#pragma once

// Checking, evaluation and anchors.

#include "records.h"

namespace nightglass::python {

/// Calls `work` with the Dataset or the path that `data` is, while other threads run.
template <class Work>
nb::object with_dataset(nb::handle data, const Work& work) {
  if (nb::isinstance<Dataset>(data)) {
    const auto& dataset = nb::cast<const Dataset&>(data);
    return ToPython::of(without_gil([&] { return work(dataset); }));
  }
  const auto path = nb::cast<Path>(data);
  return ToPython::of(without_gil([&] { return work(path); }));
}

inline void bind_datasets(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def("describe",
           [](const Dataset& d) { return ToPython::record(d.format, d.detector, d.names, d.held_out, d.problems); })
      .def("examples", [](const Dataset& d, const std::string& split) {
        return ToPython::of((split == "train" ? d.train : (split == "valid" ? d.valid : d.test)).examples);
      });
  module.def("read_dataset", [](const Path& path, const Path& names, int threads, bool ignore_exif) {
    const DatasetOptions options{names, threads, {ignore_exif}, interruptible()};
    return without_gil([&] { return Dataset::read(path, options); });
  });
  module.def("check", [](nb::handle data, const Path& cfg, const Path& weights, bool clear, const Path& names,
                         std::optional<Size> size, int threads, bool ignore_exif) {
    const CheckOptions options{weights, clear, names, size, threads, {ignore_exif}, interruptible()};
    return with_dataset(data, [&](const auto& given) { return check_dataset(given, cfg, options); });
  });
  module.def(
      "evaluate", [](nb::handle data, const Model& model, const Path& list, const Path& names, const Path& annotations,
                     const Path& plots, float iou, float threshold, int points, int top, std::optional<bool> letterbox,
                     bool ignore_exif, bool tile, const std::string& split, const Path& report) {
        EvaluateOptions options{list, names, annotations, plots, iou, threshold, points, top, letterbox, {ignore_exif}};
        options.progress = interruptible();
        options.tile = tile;
        options.split = split;
        options.report = report;
        return with_dataset(data, [&](const auto& given) { return evaluate(given, model, options); });
      });
  module.def("anchors", [](nb::handle data, int count, Size size, std::uint32_t seed, int threads) {
    const AnchorOptions options{count, size, seed, threads, interruptible()};
    return with_dataset(data, [&](const auto& given) { return find_anchors(given, options); });
  });
}

}  // namespace nightglass::python
