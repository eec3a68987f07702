#pragma once

// VideoStream and VideoWriter.

#include <utility>

#include "arrays.h"
#include "records.h"
#include "tracking.h"

namespace nightglass::python {

/// None at the end. The wait is short, so that the caller can attend to Ctrl-C.
inline nb::object next_frame(VideoStream& stream) {
  std::optional<VideoFrame> frame = without_gil([&] {
    std::optional<VideoFrame> next = stream.next(std::chrono::milliseconds(100));
    if (next) next->image.view();  // which may have to convert it
    return next;
  });
  if (!frame) return nb::none();
  const std::size_t ids = frame->track_ids.size();
  return nb::make_tuple(to_numpy(std::move(frame->image)), frame->index, frame->time, frame->dropped,
                        to_columns(frame->detections), to_numpy(std::move(frame->track_ids), {ids}),
                        to_count_rows(frame->counts));
}

inline void bind_video(nb::module_& module) {
  using Seconds = std::chrono::duration<double>;

  // The package keeps `notice` alive, and lets one thread at a time call `next`.
  nb::class_<VideoStream>(module, "Stream")
      .def("__init__",
           [](VideoStream* self, nb::handle notice, const nb::bytes& source, const Model& model,
              const DetectOptions& detect, bool ignore_rotation, std::optional<bool> live, double stall,
              std::optional<double> reconnect, const Path& tls_ca, bool verify_tls, int every, bool track,
              double max_gap, const std::vector<Points>& lines, const std::vector<Points>& zones) {
             const auto tell = [notice](const std::string& text) {
               with_gil([&] { call(notice, ToPython::record(text)); });
             };
             const VideoOptions options{ignore_rotation,
                                        live,
                                        Seconds(stall),
                                        Timeout(reconnect),
                                        tell,
                                        tls_ca,
                                        verify_tls,
                                        every,
                                        track,
                                        {},
                                        {},
                                        max_gap};
             without_gil(
                 [&] { new (self) VideoStream(source.c_str(), model, detect, with_shapes(options, lines, zones)); });
           })
      .def("info",
           [](const VideoStream& self) {
             const VideoInfo& i = self.info();
             return ToPython::record(i.name, i.size.width, i.size.height, i.frame_rate, i.frames, i.live);
           })
      .def("next", next_frame)
      .def("stop", &VideoStream::stop);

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
