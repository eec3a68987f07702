#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "media/video/ffmpeg.h"
#include "media/video/video.h"

namespace nightglass::video {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Returns early at a request to stop.
void sleep_for(Seconds time, const std::stop_token& stop);

/// What a decoder must know of a source's video. It may outlive the connection.
struct Track {
  Owned<AVCodecParameters> parameters;
  AVRational time_base{};
  double frame_rate = 0;  ///< 0 if the container does not say.
  int orientation = 0;
};

/// One reading of a file, or one connection to a camera or an address. It gives the packets of the video, undecoded.
class Demuxer {
 public:
  /// Throws InputError.
  Demuxer(const std::string& source, const VideoOptions& options, std::stop_token stop);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  /// Without passwords.
  const std::string& name() const { return name_; }
  bool live() const { return live_; }
  /// It comes in files of several seconds each, as HLS does.
  bool segmented() const;
  std::optional<std::int64_t> frames() const;

  /// Null at the end, for whatever reason.
  Owned<AVPacket> read();
  /// There is one once a packet has been read.
  const std::shared_ptr<const Track>& track() const { return track_; }
  /// After the end: why it came too soon. Empty if it did not.
  const std::string& fault() const { return fault_; }

 private:
  void open(const std::string& source);
  bool has_length() const;
  void choose_stream();
  bool is_ours(const AVPacket& packet);
  bool lacks_stated_frames() const;
  std::string explain(int code) const;
  bool stalled() const;

  std::string name_;
  InputKind kind_;
  std::stop_token stop_;
  Seconds stall_;
  Clock::time_point waiting_since_ = Clock::now();
  Owned<AVFormatContext> format_;  // after what its callback uses
  bool live_ = false;

  const AVStream* stream_ = nullptr;
  std::shared_ptr<const Track> track_;
  std::int64_t packets_ = 0;
  std::int64_t reached_ = 0;  // the end of the latest frame, in the stream's units of time
  bool last_is_partial_ = false;
  bool heard_of_cut_ = false;
  std::string fault_;
};

/// Takes over a first connection to `source`, and waits for a frame. `stop` is that of the connection.
std::unique_ptr<Source> follow_live(std::unique_ptr<Demuxer> connection, const std::string& source,
                                    const VideoOptions& options, std::stop_source stop);

/// The EXIF orientation that comes nearest to one of FFmpeg's display matrices.
int orientation_of(const std::uint8_t* display_matrix);

}  // namespace nightglass::video
