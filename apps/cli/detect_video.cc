// One video's way through detect or classify.

#include <fmt/core.h>

#include <algorithm>

#include "base/numeric.h"
#include "console.h"
#include "detect_run.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

class VideoRun {
 public:
  VideoRun(DetectRun& run, std::size_t index)
      : run_(run),
        index_(index),
        stream_(open(run.inputs[index])),
        expected_frames_(
            run.inputs[index].is_stream() ? 0 : ceil_div(stream_.info().frames.value_or(0), run.options.video.every)),
        bar_(expected_frames_) {
    if (run.draw_folder)
      drawn_ =
          run.draw_folder->open_video(index, stream_.info().size, stream_.info().frame_rate / run.options.video.every);
  }

  /// The drawn video is completed, however the source ends.
  void run() {
    std::exception_ptr bad_end;
    try {
      read_frames();
    } catch (const InputError&) {
      bad_end = std::current_exception();
    }
    if (drawn_) drawn_->writer.finish();
    bar_.hide();
    note(fmt::format("{}: {} in {:.2f} s, {:.1f} a second{}", stream_.info().name, count_of(frames_, "frame"),
                     bar_.seconds(), static_cast<double>(frames_) / bar_.seconds(),
                     stream_.info().live ? fmt::format(", and {} dropped", dropped_) : ""));
    print_counts();
    if (drawn_) note("The drawn video is " + drawn_->path.string());
    if (bad_end) std::rethrow_exception(bad_end);
  }

 private:
  VideoStream open(const Input& input) {
    VideoOptions options = run_.options.video;
    options.ignore_rotation = run_.options.options.ignore_exif;
    options.notice = [this](const std::string& message) {
      bar_.hide();
      note("warning: " + message);
    };
    if (run_.model.info().detector) return {input.path.string(), run_.model, run_.detect, options, {hide_stage()}};
    return {input.path.string(), run_.stages, run_.model.worker_count(), options};
  }

  void read_frames() {
    while (run_.options.most_frames == 0 || frames_ < run_.options.most_frames) {
      if (run_.should_stop()) {
        if (stream_.info().live) return;  // that is its usual end
        throw InputError(fmt::format("{}: was stopped at frame {}", stream_.info().name, frames_));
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
    const Subject subject{
        stream_.info().name, {frame.image.width(), frame.image.height()}, moment, drawn_ ? drawn_->path : ""};
    bar_.hide();
    print_report(run_.model.info().detector ? Report(save(subject, frame)) : ClassifyReport{subject, frame.classes},
                 run_.format);
    if (drawn_) drawn_->writer.write(draw(frame.image, frame.detections, frame.track_ids, frame.counts), frame.time);
    counts_ = frame.counts;
    dropped_ = frame.dropped;
    bar_.show(std::min(++frames_, expected_frames_));
  }

  DetectReport save(const Subject& subject, const VideoFrame& frame) {
    DetectReport report{subject, frame.detections, frame.track_ids, frame.counts};
    if (run_.crop_folder) report.crops = run_.crop_folder->write(index_, frame.image, frame.detections, frame.index);
    if (run_.label_folder) report.labels = DetectRun::reported(run_.label_folder->write_frame(index_, frame));
    return report;
  }

  /// In JSON each frame has them, and each line of the output stays a frame.
  void print_counts() const {
    if (counts_.empty()) return;
    const std::string text = fmt::format("Counts of {}\n{}", printable(stream_.info().name), counts_text(counts_));
    if (run_.format == Format::text) return print(text);
    note(text.substr(0, text.size() - 1));
  }

  DetectRun& run_;
  std::size_t index_;
  VideoStream stream_;
  std::int64_t expected_frames_;
  ProgressBar bar_;
  std::optional<DrawFolder::Video> drawn_;
  ObjectCounts counts_;
  std::int64_t frames_ = 0;
  std::int64_t dropped_ = 0;
};

}  // namespace

void run_video(DetectRun& run, std::size_t index) {
  VideoRun(run, index).run();
}

}  // namespace nightglass::cli
