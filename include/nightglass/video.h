#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nightglass/detection.h"
#include "nightglass/export.h"
#include "nightglass/image.h"
#include "nightglass/model.h"
#include "nightglass/pipeline.h"
#include "nightglass/tracking.h"

// Video through FFmpeg, which is loaded when it is first needed. Without it, streams and writers throw Error.
namespace nightglass {

struct VideoOptions {
  bool ignore_rotation = false;  ///< Keep the pixels as stored, whichever way up the camera was.
  /// Whether a camera or an address is live. Unless this is set, it is if it has no length and does not
  /// come much faster than it plays. A file never is.
  std::optional<bool> live{};
  /// A camera or an address that gives no frame for this long counts as lost.
  std::chrono::duration<double> stall{5};
  /// How long to go on trying to get a lost live source back. Without a limit, for ever.
  Timeout reconnect{};
  /// Hears of a source that is lost or back, and of gaps and damage. It is called from within `next`.
  std::function<void(const std::string& message)> notice{};
  /// A PEM file with the certificates to trust in place of the system's, such as a camera's own.
  std::filesystem::path tls_ca{};
  /// If false, any server is believed, and anyone on the way can read the password and the frames.
  bool verify_tls = true;
  int every = 1;  ///< Use frames 0, N, 2N and so on. Of a live source, frames that are at least N apart.
  bool track = false;
  std::vector<Line> lines{};  ///< To count at. Lines and zones imply `track`.
  std::vector<Zone> zones{};
  double max_gap = TrackerOptions().max_gap;
};

struct VideoInfo {
  std::string name{};                    ///< The source without its passwords, as messages have it.
  Size size{};                           ///< Of the first frame, upright. Later ones may differ.
  double frame_rate = 0;                 ///< The average that the source states, or else 25.
  std::optional<std::int64_t> frames{};  ///< What a file's header leads one to expect.
  bool live = false;
};

struct VideoFrame {
  Image image;                            ///< 8-bit RGB, upright.
  std::int64_t index = 0;                 ///< From 0. Dropped frames have their numbers too.
  double time = 0;                        ///< Seconds since frame 0: by a file's time stamps, or by the clock if live.
  std::int64_t dropped = 0;               ///< The frames of a live source that were passed over so far.
  std::vector<Detection> detections{};    ///< None without a model.
  std::vector<Classification> classes{};  ///< From a `classify_stage`.
  std::vector<TrackId> track_ids{};       ///< With `track`, one for each detection.
  ObjectCounts counts{};                  ///< Up to this frame.
};

/// The frames of a video, in order, with what a model finds in them. Any number of streams may share a model.
///
/// A file gives every frame, and threads of the stream's own decode and detect a few frames ahead. A live source gives
/// its newest frame, and is opened again when it is lost. One thread at a time calls `next`.
class NIGHTGLASS_API VideoStream {
 public:
  /// `source` is a file, numbered frames ("frames/%04d.jpg"), a camera ("0", "/dev/video0") or an address
  /// ("rtsp://...", "http://..."). Waits for the first frame, and throws InputError if there is none.
  VideoStream(const std::string& source, const Model& model, const DetectOptions& detect = {},
              const VideoOptions& options = {});
  /// With further stages after detection. With `track` they also see the weak boxes that only the tracker uses.
  VideoStream(const std::string& source, const Model& model, const DetectOptions& detect, const VideoOptions& options,
              std::vector<Stage> later);
  /// With the stages of a pipeline, on `workers` threads.
  VideoStream(const std::string& source, std::vector<Stage> stages, int workers, const VideoOptions& options = {});
  /// The frames alone.
  explicit VideoStream(const std::string& source, const VideoOptions& options = {});
  VideoStream(VideoStream&&) noexcept;
  VideoStream& operator=(VideoStream&&) noexcept;
  ~VideoStream();

  const VideoInfo& info() const;

  /// None at the end. A file that is cut short, or a live source that is given up, ends with an InputError instead.
  /// After a TimeoutError the stream goes on, and nothing is lost.
  std::optional<VideoFrame> next(Timeout timeout = {});

  /// Ends the stream. Any thread may call this, also while another is in `next`.
  void stop();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// Writes .mp4, .mov, .mkv, .webm or .avi, going by the extension, and encodes on a thread of its own.
/// One thread uses it at a time. Failures are OutputErrors, and may show only in a later call.
///
/// The file appears, or replaces another, only when it is finished. A new .mkv or .webm file grows in place instead,
/// and is playable if the process is killed. A file that a stream is reading is refused with an ArgumentError.
class NIGHTGLASS_API VideoWriter {
 public:
  VideoWriter(const std::filesystem::path& path, Size size, double frame_rate);
  /// With a comment in the file's metadata.
  VideoWriter(const std::filesystem::path& path, Size size, double frame_rate, const std::string& comment);
  VideoWriter(VideoWriter&&) noexcept;
  VideoWriter& operator=(VideoWriter&&) noexcept;
  /// Calls `finish`, or `cancel` during an exception, but cannot report a failure.
  ~VideoWriter();

  /// `time` is in seconds; without it, the frame follows the last at the frame rate. Another size is scaled to fit.
  void write(Image image, std::optional<double> time = {});
  /// Waits for the encoder, and completes the file.
  void finish();
  /// For a video that a failure has cut short: an earlier file of its name stays, or else the video is finished.
  void cancel();

 private:
  class State;
  std::unique_ptr<State> state_;
};

enum class InputKind {
  other,       ///< An image, for all that one can tell.
  video_file,  ///< By its extension or by what FFmpeg finds in it. Also a pattern for numbered frames.
  camera,
  address,
};

/// What a user's input stands for. FFmpeg is loaded only for a binary file whose name does not tell.
NIGHTGLASS_API InputKind input_kind(const std::string& input);

/// An address that is fit for a log: "rtsp://admin:***@camera/live?token=***". Other text stays as it is.
NIGHTGLASS_API std::string hide_passwords(std::string_view address);

/// "FFmpeg 5.1.6". Throws Error, with the remedy, if it cannot be loaded.
NIGHTGLASS_API std::string video_library();

}  // namespace nightglass
