// One video's way through detect or classify.

#include <fmt/core.h>

#include <algorithm>

#include "console.h"
#include "examination.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

/// Keeps count of a video's frames, for the bar and the last word.
class Tally {
 public:
  Tally(const VideoInfo& video, bool with_bar)
      : video_(video), total_(with_bar ? video.frames.value_or(0) : 0), bar_(total_) {}

  std::int64_t frames() const { return frames_; }
  void hide() { bar_.hide(); }

  void count(const VideoFrame& frame) {
    dropped_ = frame.dropped;
    bar_.show(std::min(++frames_, total_));
  }

  void sum_up() {
    bar_.hide();
    note(fmt::format("{}: {} in {:.2f} s, {:.1f} a second{}", video_.name, count_of(frames_, "frame"), bar_.seconds(),
                     static_cast<double>(frames_) / bar_.seconds(),
                     video_.live ? fmt::format(", and {} dropped", dropped_) : ""));
  }

 private:
  VideoInfo video_;
  std::int64_t total_;
  ProgressBar bar_;
  std::int64_t frames_ = 0;
  std::int64_t dropped_ = 0;
};

class Viewing {
 public:
  Viewing(const Source& source, const Examination& examination)
      : source_(source), examination_(examination), stream_(open()), tally_(stream_.info(), !source.is_stream()) {
    if (!source.drawn.empty()) writer_.emplace(source.drawn, stream_.info().size, stream_.info().frame_rate);
  }

  /// The drawn video is completed, however the source ends.
  void run(const std::function<bool()>& should_stop) {
    std::exception_ptr bad_end;
    try {
      watch(should_stop);
    } catch (const InputError&) {
      bad_end = std::current_exception();
    }
    if (writer_) writer_->finish();
    tally_.sum_up();
    if (writer_) note("The drawn video is " + source_.drawn.string());
    if (bad_end) std::rethrow_exception(bad_end);
  }

 private:
  VideoStream open() {
    VideoOptions options = examination_.inputs.video;
    options.ignore_rotation = examination_.inputs.options.ignore_exif;
    options.notice = [this](const std::string& message) {
      tally_.hide();
      note("warning: " + message);
    };
    if (!examination_.detect) return VideoStream(source_.path.string(), options);
    return {source_.path.string(), examination_.model, *examination_.detect, options};
  }

  void watch(const std::function<bool()>& should_stop) {
    const std::int64_t most = examination_.inputs.most_frames;
    while (most == 0 || tally_.frames() < most) {
      if (should_stop()) {
        if (stream_.info().live) return;  // that is its usual end
        throw InputError(fmt::format("{}: was stopped at frame {}", source_.name(), tally_.frames()));
      }
      try {
        const std::optional<VideoFrame> frame = stream_.next(std::chrono::milliseconds(100));
        if (!frame) return;
        show(*frame);
      } catch (const TimeoutError&) {
        continue;
      }
    }
  }

  void show(const VideoFrame& frame) {
    const Moment moment{frame.index, frame.time, stream_.info().live ? std::optional(frame.dropped) : std::nullopt};
    const Subject subject{stream_.info().name, {frame.image.width(), frame.image.height()}, moment, source_.drawn};
    const Report report = examination_.report(subject, frame.image, frame.detections);
    tally_.hide();
    print_report(report, examination_.format);
    if (writer_) writer_->write(draw(frame.image, frame.detections), frame.time);
    tally_.count(frame);
  }

  const Source& source_;
  const Examination& examination_;
  VideoStream stream_;
  Tally tally_;
  std::optional<VideoWriter> writer_;
};

}  // namespace

bool examine_video(const Source& source, const Examination& examination, const std::function<bool()>& should_stop) {
  try {
    Viewing(source, examination).run(should_stop);
    return true;
  } catch (const ArgumentError&) {
    throw;  // it would be the same for every source
  } catch (const Error& error) {
    print_failure({source.name(), error.what()}, examination.format);
    return false;
  }
}

}  // namespace nightglass::cli
