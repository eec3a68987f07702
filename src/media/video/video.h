#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/os.h"
#include "base/output.h"
#include "media/deferred_pixels.h"
#include "nightglass/error.h"
#include "nightglass/video.h"

// What the rest of the library sees of FFmpeg.
namespace nightglass::video {

constexpr double kDefaultFrameRate = 25;

/// The child of a fork has none of the threads, and may have their locks taken. So it must leave the object alone.
class ForkGuard {
 public:
  bool is_inherited() const { return generation_ != os::fork_generation(); }

  void require_same_process() const {
    if (is_inherited()) throw ArgumentError("this video was opened before a fork. Open it again in the child");
  }

 private:
  unsigned generation_ = os::fork_generation();
};

/// A decoded frame, still in the codec's own colours.
struct DecodedFrame {
  Size size;  ///< Upright.
  /// Makes it upright 8-bit RGB, on any thread. Frames that are dropped are spared that. Unless `demand` is null, the
  /// image is deferred if a device could convert it.
  std::function<Image(const PixelDemand& demand)> to_rgb;
  std::int64_t index = 0;
  double time = 0;
  std::int64_t dropped = 0;
};

class Source {
 public:
  virtual ~Source() = default;

  virtual const VideoInfo& info() const = 0;
  /// Waits for a frame. None at the end or after `stop`; a bad end is an InputError. One thread calls it at a time.
  virtual std::optional<DecodedFrame> next() = 0;
  /// Any thread may call this. From then on, an output may replace the source's files.
  void stop() { stop_.request_stop(); }

 protected:
  explicit Source(std::stop_source stop = {}) : stop_(std::move(stop)) {}

  std::stop_token stop_token() const { return stop_.get_token(); }
  /// For a constructor to call.
  void protect(const std::filesystem::path& file) { inputs_->add(file); }

 private:
  std::stop_source stop_;
  std::unique_ptr<ProtectedInputs> inputs_ = std::make_unique<ProtectedInputs>();
  std::stop_callback<std::function<void()>> release_{stop_token(), [this] { inputs_.reset(); }};
};

/// Waits for the first frame. `options.notice` must be set, and is called on any thread.
std::unique_ptr<Source> open_source(const std::string& source, const VideoOptions& options);

constexpr std::string_view kWebPage =
    "a web page, not a video. Give the address of the stream in it: a camera's manual has that, and `yt-dlp -g` finds "
    "it for YouTube and the like";

bool is_camera(const std::string& source);
/// Such as "frames/%04d.jpg", unless a file has that very name.
bool is_frame_pattern(const std::string& source);
std::unique_ptr<Source> open_numbered_frames(const std::filesystem::path& source, const VideoOptions& options);
/// Throws an InputError that names the kind of a source that only other programs take, such as a GStreamer pipeline.
void reject_foreign_source(const std::string& source);
/// Whether FFmpeg finds moving pictures in a file that starts with `head`. Of a pipe, only the head is looked at.
bool probe(const std::string& path, std::string_view head, bool is_pipe);

/// The names of FFmpeg's decoders for the codecs that cameras and phones write, as far as it has them.
std::vector<std::string> common_decoders();

class Encoder {
 public:
  virtual ~Encoder() = default;

  virtual void write(const ImageView& image, std::optional<double> time) = 0;
  /// Without this, without a frame or after a failure, a file of that name is not replaced.
  virtual void finish() = 0;
};

std::unique_ptr<Encoder> open_encoder(const std::filesystem::path& path, Size size, double frame_rate,
                                      const std::string& comment);

}  // namespace nightglass::video
