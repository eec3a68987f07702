#pragma once

// Checking, evaluation and anchors.

#include "records.h"

namespace nightglass::python {

inline void bind_datasets(nb::module_& module) {
  module.def("check", [](const Path& data, const Path& cfg, const Path& weights, bool clear, const Path& names,
                         std::optional<Size> size, int threads, bool ignore_exif) {
    const CheckOptions options{weights, clear, names, size, threads, {ignore_exif}, interruptible()};
    return ToPython::of(without_gil([&] { return check_dataset(data, cfg, options); }));
  });
  module.def("evaluate", [](const Path& data, const Model& model, const Path& list, const Path& names,
                            const Path& annotations, const Path& plots, float iou, float threshold, int points, int top,
                            std::optional<bool> letterbox, bool ignore_exif, bool tile) {
    EvaluateOptions options{list, names, annotations, plots, iou, threshold, points, top, letterbox, {ignore_exif}};
    options.progress = interruptible();
    options.tile = tile;
    return ToPython::of(without_gil([&] { return evaluate(data, model, options); }));
  });
  module.def("anchors", [](const Path& data, int count, Size size, std::uint32_t seed, int threads) {
    return ToPython::of(without_gil([&] { return find_anchors(data, {count, size, seed, threads, interruptible()}); }));
  });
}

}  // namespace nightglass::python
