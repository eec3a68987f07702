#pragma once

// Images through the library's Pipeline, and the threads behind `detect_async`.

#include "arrays.h"
#include "base/per_process.h"
#include "base/task_queue.h"
#include "records.h"

namespace nightglass::python {

/// A file's name, its contents, pixels and whether blue comes first, or an image on a GPU.
using Input = std::variant<nb::bytes, Contiguous<std::uint8_t>, std::pair<Pixels, bool>, CudaImage>;

/// Needs no GIL.
inline ImageInput image_input(const Input& input) {
  if (const auto* name = std::get_if<0>(&input)) return Path(name->c_str());
  if (const auto* file = std::get_if<1>(&input))
    return ImageBytes{std::as_bytes(std::span(file->data(), file->size()))};
  if (const auto* on_gpu = std::get_if<CudaImage>(&input)) return image_view(*on_gpu);
  return image_view(std::get<2>(input).first, std::get<2>(input).second);
}

/// Changes when the file is written.
inline std::int64_t file_version(const Path& path) {
  std::error_code absent;
  return std::filesystem::last_write_time(path, absent).time_since_epoch().count();
}

inline nb::object to_exception(const std::exception_ptr& error) {
  try {
    return nb::cpp_function([&] { std::rethrow_exception(error); })();
  } catch (const nb::python_error& translated) {
    return nb::borrow(translated.value());
  }
}

/// A row or an exception for each input. Without `keep_going`, the first exception is the last entry.
inline nb::list run_pipeline(const Model& model, const std::vector<Input>& inputs, const std::vector<Stage>& stages,
                             bool ignore_exif, bool keep_going) {
  // For drawing later. The workers look these up, since anything serial would limit the rate.
  std::vector<std::pair<std::string, std::int64_t>> files(inputs.size());
  const auto source = [&](std::size_t index) {
    ImageInput input = image_input(inputs[index]);
    if (const auto* path = std::get_if<Path>(&input); path != nullptr && !path->empty()) {
      files[index] = {std::filesystem::absolute(*path).string(), file_version(*path)};
    }
    return input;
  };
  std::vector<PipelineItem> items;
  without_gil([&] {
    const Progress progress = inputs.size() > 1 ? interruptible() : nullptr;
    Pipeline pipeline(inputs.size(), source, stages, {model.worker_count(), {ignore_exif}, progress});
    while (std::optional<PipelineItem> item = pipeline.next()) {
      if (items.emplace_back(std::move(*item)).error && !keep_going) break;
    }
  });
  nb::list rows;
  for (const PipelineItem& item : items) {
    const auto& [file, version] = files[item.index];
    rows.append(item.error ? to_exception(item.error)
                           : nb::make_tuple(to_columns(item.detections), ToPython::of(item.classes), item.size.width,
                                            item.size.height, to_str(file), version));
  }
  return rows;
}

/// Calls Python functions, which must not raise, on as many threads as keep a model busy.
class AsyncQueue {
 public:
  explicit AsyncQueue(const Model& model) : workers_(model.worker_count()) {}

  /// Returns whether the call has to wait for a thread.
  bool submit(const nb::callable& function) const {
    TaskQueue& queue = queue_.get(workers_);
    const auto [running, waiting] = queue.load();
    queue.submit([task = function.ptr()](bool /*overdue*/) {
      with_gil([&] {
        call(task, nb::tuple());
        Py_DECREF(task);
      });
    });
    function.inc_ref();  // for the task, which cannot begin while this thread has the GIL
    return std::cmp_greater_equal(running + waiting, workers_);
  }

 private:
  int workers_;
  PerProcess<TaskQueue> queue_;
};

inline void bind_pipeline(nb::module_& module) {
  nb::class_<DetectOptions>(module, "DetectOptions")
      .def("__init__", [](DetectOptions* self, float threshold, float nms, std::optional<bool> letterbox, bool opencv,
                          std::optional<double> timeout, bool tile, const std::vector<ClassChoice>& classes,
                          bool agnostic_nms) {
        new (self)
            DetectOptions{threshold, nms, letterbox, to_resize(opencv), Timeout(timeout), tile, classes, agnostic_nms};
      });
  nb::class_<CudaImage>(module, "CudaImage")
      .def(nb::init<nb::ndarray<nb::ro>, bool, std::uintptr_t>())
      .def("describe", [](const CudaImage& self) {
        const std::vector shape(self.pixels.shape_ptr(), self.pixels.shape_ptr() + self.pixels.ndim());
        return std::tuple(shape, int{self.pixels.dtype().code}, int{self.pixels.dtype().bits});
      });
  nb::class_<Stage>(module, "Stage")
      .def_static("detect", detect_stage)
      .def_static("hide", hide_stage)
      .def_static("classify", [](const Model& model, int top, bool opencv, std::optional<double> timeout) {
        return classify_stage(model, {top, to_resize(opencv), Timeout(timeout)});
      });
  nb::class_<AsyncQueue>(module, "AsyncQueue").def(nb::init<const Model&>()).def("submit", &AsyncQueue::submit);
  module.def("run_pipeline", run_pipeline);
  module.def("file_version", file_version);
}

}  // namespace nightglass::python
