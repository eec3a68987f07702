#pragma once

// Export to ONNX. The result goes as a tuple, in the order of the fields in _onnx.py.

#include "datasets.h"
#include "nightglass/onnx.h"

namespace nightglass::python {

inline nb::list to_records(const std::vector<OnnxTensor>& tensors) {
  nb::list rows;
  for (const auto& [name, type, shape] : tensors) rows.append(ToPython::record(name, type, shape));
  return rows;
}

inline void bind_onnx(nb::module_& module) {
  using Path = std::filesystem::path;
  module.def(
      "export_onnx",
      [](const Path& model, const Path& output, const Path& weights, const Path& names,
         std::optional<std::pair<int, int>> size, std::optional<bool> letterbox, int outputs, float threshold,
         float nms, int max_detections) {
        OnnxOptions options{weights,   names,     {},  static_cast<OnnxOutputs>(outputs),
                            letterbox, threshold, nms, max_detections};
        if (size) options.size = Size{size->first, size->second};
        const OnnxFile file = without_gil([&] { return export_onnx(model, output, options); });
        return nb::make_tuple(file.bytes, file.opset, to_records(file.inputs), to_records(file.outputs),
                              ToPython::of(file.warnings));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
      nb::arg());
}

}  // namespace nightglass::python
