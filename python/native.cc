// nightglass._native: the public C++ interface in plain values and NumPy arrays. The package checks the arguments'
// types.
//
// Nothing here may run Python code. That could give up the interpreter's lock where no `ReleaseGil` guards its return.

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "command.h"
#include "datasets.h"
#include "interpreter.h"
#include "nightglass/combined_nms.h"
#include "nightglass/nightglass.h"
#include "onnx.h"
#include "pull.h"
#include "training.h"
#include "video.h"

namespace nightglass::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using Seconds = std::optional<double>;

template <class Items, class Convert>
nb::tuple to_tuple(Items&& items, const Convert& convert) {
  nb::list list;
  for (auto& item : items) list.append(convert(item));
  return nb::tuple(list);
}

nb::tuple to_tuple(const std::vector<std::string>& texts, const char* errors = "surrogateescape") {
  return to_tuple(texts, [&](const std::string& text) { return to_str(text, errors); });
}

nb::tuple to_tuple(const Shape& shape) {
  return nb::make_tuple(shape.channels, shape.height, shape.width);
}

nb::dict describe(const ModelInfo& info) {
  nb::dict fields;
  fields["name"] = to_str(info.name);
  fields["cfg"] = to_str(info.cfg.string());
  fields["weights"] = to_str(info.weights.string());
  fields["names_file"] = to_str(info.names_file.string());
  fields["seeded_weights"] = info.seeded_weights;
  fields["warnings"] = to_tuple(info.warnings);
  fields["input"] = to_tuple(info.input);
  fields["layers"] = to_tuple(info.layers, [](const LayerInfo& layer) {
    return nb::make_tuple(to_str(layer.section), to_str(layer.details), to_tuple(layer.output), layer.bflops);
  });
  fields["bflops"] = info.bflops;
  fields["detector"] = info.detector;
  fields["names"] = to_tuple(info.names, "replace");
  fields["letterbox"] = info.letterbox;
  fields["device"] = to_str(info.device);
  fields["device_description"] = to_str(info.device_description);
  fields["precision"] = to_str(info.precision);
  fields["threads"] = info.threads;
  fields["max_contexts"] = info.max_contexts;
  fields["max_batch"] = info.max_batch;
  fields["weights_bytes"] = info.weights_bytes;
  fields["context_bytes"] = info.context_bytes;
  fields["max_bytes"] = info.max_bytes;
  return fields;
}

nb::tuple describe_devices() {
  return to_tuple(without_gil(devices), [](const DeviceInfo& device) {
    return nb::make_tuple(to_str(device.id), to_str(device.description), to_str(device.problem),
                          to_tuple(device.precisions), device.total_bytes, device.free_bytes);
  });
}

nb::tuple detect(const Model& model, const std::vector<std::pair<Pixels, bool>>& images, float threshold, float nms,
                 std::optional<bool> letterbox, bool opencv, Seconds timeout) {
  std::vector<ImageView> views;
  views.reserve(images.size());
  for (const auto& [pixels, bgr] : images) views.push_back(image_view(pixels, bgr));
  const DetectOptions options{threshold, nms, letterbox, to_resize(opencv), Timeout(timeout)};
  return to_tuple(without_gil([&] { return model.detect(views, options); }), to_columns);
}

nb::tuple classify(const Model& model, const Pixels& pixels, bool bgr, int top, bool opencv, Seconds timeout) {
  const ClassifyOptions options{top, to_resize(opencv), Timeout(timeout)};
  return to_tuple(without_gil([&] { return model.classify(image_view(pixels, bgr), options); }),
                  [](const Classification& best) { return nb::make_tuple(best.class_id, best.score); });
}

nb::tuple forward(const Model& model, const Contiguous<float>& input, Seconds timeout) {
  return to_tuple(without_gil([&] { return model.forward(tensor_view(input), Timeout(timeout)); }),
                  [](Tensor& output) { return to_numpy(std::move(output)); });
}

void bind_model(nb::module_& module) {
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(
          "__init__",
          [](LoadOptions* self, const Path& weights, const Path& names, const std::string& device,
             const std::string& precision, int threads, std::optional<std::pair<int, int>> size,
             std::optional<std::size_t> memory_limit, int max_contexts, int max_batch,
             std::optional<std::uint32_t> seed) {
            new (self) LoadOptions{weights, names,        device,       precision, threads,
                                   {},      memory_limit, max_contexts, max_batch, seed};
            if (size) self->size = Size{size->first, size->second};
          },
          "weights"_a, "names"_a, "device"_a, "precision"_a, "threads"_a, "size"_a.none(), "memory_limit"_a.none(),
          "max_contexts"_a, "max_batch"_a, "seed_missing_weights"_a.none());

  nb::class_<Model>(module, "Model")
      .def("info", [](const Model& model) { return describe(model.info()); })
      .def("detect", detect, "images"_a, "threshold"_a, "nms"_a, "letterbox"_a.none(), "opencv"_a, "timeout"_a.none())
      .def("classify", classify, "pixels"_a, "bgr"_a, "top"_a, "opencv"_a, "timeout"_a.none())
      .def("forward", forward, "input"_a, "timeout"_a.none());

  module.def("load", Model::load, nb::call_guard<ReleaseGil>());
  module.def("inspect", [](const Path& model, const LoadOptions& options) {
    return describe(without_gil([&] { return Model::inspect(model, options); }));
  });
}

/// Class, name, score, and left, top, width, height.
using Row = std::tuple<int, std::string, float, std::array<float, 4>>;

void bind_images(nb::module_& module) {
  module.def("read_image", [](const Path& path, bool ignore_exif) {
    return to_numpy(without_gil([&] { return Image::read(path, {ignore_exif}); }));
  });
  module.def("list_images", [](const Path& input) {
    return to_tuple(without_gil([&] { return list_images(input); }),
                    [](const Path& path) { return to_str(path.string()); });
  });
  module.def("decode_image", [](const Contiguous<std::uint8_t>& bytes, bool ignore_exif) {
    const auto encoded = std::as_bytes(std::span(bytes.data(), bytes.size()));
    return to_numpy(without_gil([&] { return Image::decode(encoded, {ignore_exif}); }));
  });
  module.def("write_image", [](const Pixels& pixels, const Path& path) {
    without_gil([&] { Image(image_view(pixels, false)).write(path); });
  });
  module.def("draw", [](const Pixels& pixels, bool bgr, const std::vector<Row>& rows) {
    std::vector<Detection> found;
    found.reserve(rows.size());
    for (const auto& [class_id, name, score, box] : rows) {
      found.push_back({class_id, name, score, {box[0], box[1], box[2], box[3]}});
    }
    return to_numpy(without_gil([&] { return draw(image_view(pixels, bgr), found); }));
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
  bind_onnx(module);
  bind_datasets(module);
  bind_training(module);
  bind_video(module);
  bind_pull(module);
  module.def("version", version);
  module.def("devices", describe_devices);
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
