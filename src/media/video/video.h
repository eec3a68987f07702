#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/os.h"
#include "nightglass/error.h"
#include "nightglass/video.h"

// What the rest of the library sees of FFmpeg.
namespace nightglass::video {

/// The child of a fork has none of the threads, and may have their locks taken. So it must leave the object alone.
class OfThisProcess {
 public:
  bool is_inherited() const { return generation_ != os::fork_generation(); }

  void require_ours() const {
    if (is_inherited()) throw ArgumentError("this video was opened before a fork. Open it again in the child");
  }

 private:
  unsigned generation_ = os::fork_generation();
};

/// A decoded frame, still in the codec's own colours.
struct Picture {
  Size size;  ///< Upright.
  /// Makes it upright 8-bit RGB, on any thread. Frames that are dropped are spared that.
  std::function<Image()> develop;
  std::int64_t index = 0;
  double time = 0;
  std::int64_t dropped = 0;
};

class Source {
 public:
  virtual ~Source() = default;

  virtual const VideoInfo& info() const = 0;
  /// Waits for a frame. None at the end or after `stop`; a bad end is an InputError. One thread calls it at a time.
  virtual std::optional<Picture> next() = 0;
  /// Any thread may call this.
  virtual void stop() = 0;
};

/// Waits for the first frame. `options.notice` must be set, and is called on any thread.
std::unique_ptr<Source> open_source(const std::string& source, const VideoOptions& options);

class Encoder {
 public:
  virtual ~Encoder() = default;

  virtual void write(const ImageView& image, std::optional<double> time) = 0;
  virtual void finish() = 0;
};

std::unique_ptr<Encoder> open_encoder(const std::filesystem::path& path, Size size, double frame_rate,
                                      const std::string& comment);

}  // namespace nightglass::video
