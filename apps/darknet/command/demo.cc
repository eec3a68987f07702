// detector demo: a video or a camera.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/os_program.h"
#include "command/boxes.h"
#include "command/broadcast.h"
#include "command/inputs.h"
#include "command/messages.h"
#include "command/outputs.h"
#include "nightglass/error.h"
#include "nightglass/video.h"

namespace nightglass::compat {
namespace {

/// Gathers the classes of each box.
std::vector<Candidate> boxes_of(const VideoFrame& frame, std::size_t classes) {
  const auto width = static_cast<float>(frame.image.width());
  const auto height = static_cast<float>(frame.image.height());
  std::vector<Box> seen;
  std::vector<Candidate> boxes;
  for (const auto& [class_id, name, score, box] : frame.detections) {
    const std::size_t index = std::ranges::find(seen, box) - seen.begin();
    if (index == seen.size()) {
      seen.push_back(box);
      boxes.push_back({{(box.left + box.width / 2) / width, (box.top + box.height / 2) / height, box.width / width,
                        box.height / height},
                       1,
                       std::vector<float>(classes)});
    }
    boxes[index].scores[class_id] = score;
  }
  return apply_nms(std::move(boxes), {.nms = 0});  // only for the order
}

/// Unlike a still picture's, these coordinates start within the frame, and are no larger than it.
Box printed_box(const CenterBox& box, const Image& image) {
  const auto along = [](float centre, float extent, int size) {
    const float fraction = std::min(extent, 1.F);
    const auto pixels = static_cast<float>(size);
    return std::pair(std::max(0.F, std::floor((std::min(centre, 1.F) - fraction / 2) * pixels)), fraction * pixels);
  };
  const auto [left, width] = along(box.x, box.width, image.width());
  const auto [top, height] = along(box.y, box.height, image.height());
  return {left, top, width, height};
}

std::string object_lines(std::span<const Candidate> boxes, Names names, const Image& image, bool coordinates) {
  std::string lines;
  for (const auto& [box, objectness, scores] : boxes) {
    std::string line;
    for (std::size_t id = 0; id < scores.size(); ++id) {
      if (scores[id] > 0)
        line += fmt::format("{}{}: {:.0f}% ", line.empty() ? "" : ", ", cli::printable(names[id]), scores[id] * 100);
    }
    lines += fmt::format("{}{}\n", line, coordinates ? coordinates_text(printed_box(box, image)) : "");
  }
  return lines;
}

class FrameRate {
 public:
  /// Counts a frame, and gives the recent rate and that of the whole run.
  std::string line() {
    const double gap = std::max(seconds_since(last_), 1e-6);
    last_ = Clock::now();
    recent_gap_ = ++frames_ == 1 ? gap : 0.9 * recent_gap_ + 0.1 * gap;
    return fmt::format("\nFPS:{:.1f} \t AVG_FPS:{:.1f}\n", 1 / recent_gap_, frames_ / seconds_since(start_));
  }

 private:
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_ = start_;
  double recent_gap_ = 0;
  double frames_ = 0;
};

/// Everywhere that a frame and its boxes go.
class Outputs {
 public:
  /// The ports come first, so that they can be reached while a camera starts.
  Outputs(const Options& options, Names names) : options_(options), names_(names) {
    if (options.json_port > 0) listeners_.emplace(options.listen, options.json_port, json_form());
    if (options.mjpeg_port > 0) viewers_.emplace(options.listen, options.mjpeg_port, mjpeg_form());
  }

  void open_files(const VideoInfo& source) {
    require_not_input(options_.video_out);
    require_different(options_.video_out, options_.out);
    if (!options_.out.empty()) json_.emplace(options_.out);
    if (!options_.video_out.empty()) video_.emplace(options_.video_out, source.size, source.frame_rate);
    rate_ = {};
  }

  void add(VideoFrame frame) {
    ++count_;
    std::erase_if(frame.detections, [](const Detection& one) { return is_hidden(one.name); });
    const std::vector<Candidate> boxes = boxes_of(frame, names_.size());
    const bool draws = !options_.benchmark && !options_.dont_draw;
    cli::print(fmt::format("\x1b[H\x1b[JObjects:\n\n{}{}",
                           draws ? object_lines(boxes, names_, frame.image, options_.coordinates) : "", rate_.line()));
    if (json_ || listeners_) {
      std::string object = frame_json(count_, "", boxes, names_);
      if (json_) json_->add(object);
      if (listeners_) listeners_->send(std::move(object));
    }
    const bool is_watched = viewers_ && viewers_->has_clients();
    if (!is_watched && !video_ && options_.frame_prefix.empty()) return;
    const Image picture = draws ? draw(frame.image, frame.detections) : frame.image;
    if (is_watched) viewers_->send(mjpeg_part(to_jpeg(picture)));
    if (!options_.frame_prefix.empty()) picture.write(fmt::format("{}_{:08}.jpg", options_.frame_prefix, count_));
    if (video_) video_->write(picture, frame.time);
  }

  void finish() {
    cli::print("input video stream closed. \n");
    if (json_) json_->commit();
    if (!video_) return;
    video_->finish();
    cli::print("output_video_writer closed. \n");
  }

 private:
  const Options& options_;
  Names names_;
  std::optional<Broadcast> listeners_;
  std::optional<Broadcast> viewers_;
  std::optional<JsonArrayFile> json_;
  std::optional<VideoWriter> video_;
  FrameRate rate_;
  std::int64_t count_ = 0;
};

}  // namespace

bool detector_demo(const Options& options) {
  const Model model = open_model(options, open_data(options), Kind::detector);
  const bool is_camera = options.input.empty();
  const std::string source = is_camera ? std::to_string(options.camera) : options.input;
  if (!is_camera && options.camera != 0) warn("-c has no effect, because a video is given");
  options.inputs->add(options.input);
  options.inputs->add(options.tls_ca);
  cli::print(
      fmt::format("Demo\n{}: {}\n", is_camera ? "Webcam index" : "video file", cli::printable(hide_passwords(source))));
  if (!options.dont_show && !options.benchmark && options.frame_prefix.empty()) {
    cli::note("There is no window. To watch, add -mjpeg_port 8090 and open http://127.0.0.1:8090 in a browser");
  }

  Outputs outputs(options, model.info().names);
  VideoStream stream(source, model,
                     {options.threshold, options.nms, options.letterbox || model.info().letterbox, Resize::opencv},
                     {.notice = [](const std::string& message) { warn(message); },
                      .tls_ca = options.tls_ca,
                      .verify_tls = !options.no_verify_tls});
  outputs.open_files(stream.info());

  const os::StopRequest stop_request;
  const Clock::time_point start = Clock::now();
  while (!os::StopRequest::has_come() && (options.time_limit <= 0 || seconds_since(start) < options.time_limit)) {
    std::optional<VideoFrame> frame;
    try {
      frame = stream.next(std::chrono::milliseconds(200));
    } catch (const TimeoutError&) {
      continue;
    } catch (const InputError&) {
      outputs.finish();  // they hold every frame of a video that is cut short
      throw;
    }
    if (!frame) {
      cli::print("Stream closed.\n");
      break;
    }
    outputs.add(std::move(*frame));
  }
  outputs.finish();
  return true;
}

}  // namespace nightglass::compat
