// nightglass._native: the public C++ interface in plain values and NumPy arrays. The package checks the arguments'
// types.
//
// Python code may run only inside `with_gil`. Elsewhere it could give up the GIL with no guard on taking it back.

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/output.h"
#include "command.h"
#include "datasets.h"
#include "interpreter.h"
#include "nightglass/combined_nms.h"
#include "nightglass/nightglass.h"
#include "pipeline.h"
#include "pull.h"
#include "quantize.h"
#include "tracking.h"
#include "training.h"
#include "video.h"

namespace nightglass::embedded {
std::span<const std::byte> command_demo_picture();
}

namespace nightglass::python {
namespace {

nb::tuple describe(const ModelInfo& i) {
  nb::list names;
  for (const std::string& name : i.names) names.append(to_str(name, "replace"));
  return nb::make_tuple(ToPython::record(i.name, i.cfg, i.weights, i.names_file, i.seeded_weights, i.warnings, i.input,
                                         i.layers, i.bflops, i.detector),
                        nb::tuple(names),
                        ToPython::record(i.letterbox, i.device, i.device_description, i.precision, i.threads,
                                         i.max_contexts, i.max_batch, i.weights_bytes, i.context_bytes, i.max_bytes),
                        ToPython::record(i.calibration, i.made_up_calibration, i.int8_share));
}

/// The arrays are not cleared first: on many cores, one thread doing that would take a tenth of a small network's time.
nb::list forward(const Model& model, const Contiguous<float>& input, std::optional<double> timeout) {
  std::vector<UnclearedTensor> outputs;
  const auto allocate = [&](const std::vector<std::int64_t>& shape) {
    return outputs.emplace_back(shape).values.get();
  };
  without_gil([&] { model.forward_into(tensor_view(input), allocate, Timeout(timeout)); });
  nb::list arrays;
  for (UnclearedTensor& output : outputs) arrays.append(to_numpy(std::move(output)));
  return arrays;
}

void bind_model(nb::module_& module) {
  nb::class_<Size>(module, "Size").def(nb::init<int, int>());
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(nb::init<Path, Path, std::string, std::string, int, std::optional<Size>, std::optional<std::size_t>, int,
                    int, std::optional<std::uint32_t>, Path, bool>());
  nb::class_<Model>(module, "Model")
      .def("info", [](const Model& model) { return describe(model.info()); })
      .def("worker_count", &Model::worker_count)
      .def("forward", forward);

  module.def("load", Model::load, nb::call_guard<ReleaseGil>());
  module.def("inspect", [](const Path& model, const LoadOptions& options) {
    return describe(without_gil([&] { return Model::inspect(model, options); }));
  });
  module.def("export_onnx", [](const Path& model, const Path& output, const Path& weights, const Path& names,
                               std::optional<Size> size, std::optional<bool> letterbox, int outputs, float threshold,
                               float nms, int max_detections, const std::string& precision, const Path& calibration) {
    const OnnxOptions options{weights,   names,      size, static_cast<OnnxOutputs>(outputs),
                              letterbox, threshold,  nms,  max_detections,
                              precision, calibration};
    const OnnxFile file = without_gil([&] { return export_onnx(model, output, options); });
    return ToPython::record(file.bytes, file.opset, file.inputs, file.outputs, file.warnings);
  });
}

void bind_images(nb::module_& module) {
  module.def("read_image", [](const Input& file, bool ignore_exif) {
    return to_numpy(without_gil([&] {
      const ImageInput input = image_input(file);
      const auto* path = std::get_if<Path>(&input);
      return path ? Image::read(*path, {ignore_exif}) : Image::decode(std::get<ImageBytes>(input).bytes, {ignore_exif});
    }));
  });
  module.def("demo_image", [] {
    const std::span<const std::byte> file = embedded::command_demo_picture();
    return nb::bytes(file.data(), file.size());
  });
  module.def("list_images",
             [](const Path& input) { return ToPython::of(without_gil([&] { return list_images(input); })); });
  module.def("write_image", [](const Pixels& pixels, const Path& path, const Path& original) {
    const ReleaseGil guard;
    const ProtectedInputs inputs{original};
    Image(image_view(pixels, false)).write(path);
  });
}

// The operator's arrays may be any library's, on any device, so they come as addresses.
using Address = std::uintptr_t;
using Extents = std::vector<std::int64_t>;

template <class T>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void bind_nms(nb::module_& module) {
  nb::class_<CombinedNmsOptions>(module, "NmsOptions").def(nb::init<int, int, float, float, bool, bool, std::string>());
  module.def("nms_rows", [](const Extents& boxes, const Extents& scores, const CombinedNmsOptions& options) {
    return combined_nms_rows({nullptr, boxes}, {nullptr, scores}, options);
  });
  module.def(
      "nms",
      [](const Extents& boxes, const Extents& scores, const CombinedNmsOptions& options,
         const std::array<Address, 6>& arrays, const std::string& device, Address stream) {
        combined_nms({at<float>(arrays[0]), boxes}, {at<float>(arrays[1]), scores}, options,
                     {at<float>(arrays[2]), at<float>(arrays[3]), at<float>(arrays[4]), at<std::int32_t>(arrays[5])},
                     {device, at<void>(stream)});
      },
      nb::call_guard<ReleaseGil>());
}

void bind(nb::module_& module) {
  // What daemon threads hold at exit is no leak.
  nb::set_leak_warnings(false);
  translate_errors();
  bind_model(module);
  bind_images(module);
  bind_nms(module);
  bind_pipeline(module);
  bind_quantize(module);
  bind_datasets(module);
  bind_training(module);
  bind_tracking(module);
  bind_results(module);
  bind_video(module);
  bind_pull(module);
  module.def("version", version);
  module.def("devices", [] { return ToPython::of(without_gil(devices)); });
  module.def("doctor", [] { return ToPython::of(without_gil(doctor)); });
  module.def("parse_bytes", [](const std::string& text) { return parse_bytes(text); });
  module.def("run_command", [](const std::vector<nb::bytes>& encoded) {
    std::vector<std::string> arguments;
    arguments.reserve(encoded.size());
    for (const nb::bytes& argument : encoded) arguments.emplace_back(argument.c_str(), argument.size());
    return without_gil([&] { return cli::run(arguments); });
  });
}

}  // namespace
}  // namespace nightglass::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  nightglass::python::bind(module);
}
