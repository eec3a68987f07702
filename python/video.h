#pragma once

// VideoStream and VideoWriter.

#include <utility>

#include "arrays.h"
#include "records.h"

namespace nightglass::python {

/// Collects the stream's notices, which the package turns into warnings. The package lets one thread at a time call
/// `next`.
class StreamWithNotices {
 public:
  StreamWithNotices(const std::string& source, const Model& model, const DetectOptions& detect, VideoOptions options)
      : stream_(source, model, detect, listening(std::move(options))) {}

  VideoStream& stream() { return stream_; }
  nb::object take_notices() { return ToPython::of(std::exchange(notices_, {})); }

  /// None at the end. The wait is short, so that the caller can attend to Ctrl-C.
  nb::object next() {
    std::optional<VideoFrame> frame = without_gil([&] { return stream_.next(std::chrono::milliseconds(100)); });
    if (!frame) return nb::none();
    return nb::make_tuple(to_numpy(std::move(frame->image)), frame->index, frame->time, frame->dropped,
                          to_columns(frame->detections));
  }

 private:
  VideoOptions listening(VideoOptions options) {
    options.notice = [this](const std::string& message) { notices_.push_back(message); };
    return options;
  }

  std::vector<std::string> notices_;
  VideoStream stream_;
};

inline void bind_video(nb::module_& module) {
  using Seconds = std::chrono::duration<double>;

  nb::class_<StreamWithNotices>(module, "Stream")
      .def("__init__",
           [](StreamWithNotices* self, const nb::bytes& encoded, const Model& model, const DetectOptions& detect,
              bool ignore_rotation, std::optional<bool> live, double stall, std::optional<double> reconnect,
              const Path& tls_ca, bool verify_tls) {
             const std::string source(encoded.c_str(), encoded.size());
             const VideoOptions options{ignore_rotation, live,      Seconds(stall), Timeout(reconnect), {},
                                        tls_ca,          verify_tls};
             without_gil([&] { new (self) StreamWithNotices(source, model, detect, options); });
           })
      .def("info",
           [](StreamWithNotices& self) {
             const VideoInfo& i = self.stream().info();
             return ToPython::record(i.name, i.size.width, i.size.height, i.frame_rate, i.frames, i.live);
           })
      .def("next", &StreamWithNotices::next)
      .def("take_notices", &StreamWithNotices::take_notices)
      .def("stop", [](StreamWithNotices& self) { self.stream().stop(); });

  nb::class_<VideoWriter>(module, "VideoWriter")
      .def(nb::init<Path, Size, double>(), nb::call_guard<ReleaseGil>())
      .def("write",
           [](VideoWriter& self, const Pixels& pixels, bool bgr, std::optional<double> time) {
             without_gil([&] { self.write(Image(image_view(pixels, bgr)), time); });
           })
      .def("finish", &VideoWriter::finish, nb::call_guard<ReleaseGil>())
      .def("cancel", &VideoWriter::cancel, nb::call_guard<ReleaseGil>());
}

}  // namespace nightglass::python
