#pragma once

#include <algorithm>

#include "pipeline.h"

namespace nightglass::python {

inline void bind_quantize(nb::module_& module) {
  const auto run = [](const Path& model, const std::vector<Input>& inputs, const Path& output, nb::handle progress,
                      const Path& weights, const Path& names, std::optional<Size> size, const Path& data,
                      std::optional<bool> letterbox, float tolerance, int threads, bool ignore_exif) {
    QuantizeOptions options{weights, names, size, data, letterbox, tolerance, threads, {ignore_exif}};
    options.progress = [progress](const std::string& pass, std::size_t done, std::size_t total) {
      with_gil([&] {
        check_signals();
        if (!progress.is_none()) call(progress, ToPython::record(pass, done, total));
      });
    };
    std::vector<ImageInput> images(inputs.size());
    std::ranges::transform(inputs, images.begin(), image_input);
    const CalibrationFile f = without_gil([&] { return quantize(model, images, output, options); });
    return ToPython::record(f.path, f.images, f.int8_layers, f.float_layers, f.int8_share, f.error, f.detector,
                            f.score_before, f.score_after, f.warnings);
  };
  module.def("quantize", run, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
}

}  // namespace nightglass::python
