#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "media/video/connection.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {

/// Returns early at a request to stop.
void sleep_for(Seconds time, const std::stop_token& stop);

/// What a decoder must know of a source's video. It may outlive the connection.
struct StreamParameters {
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

  /// Without passwords.
  const std::string& name() const { return connection_.name(); }
  bool live() const { return live_; }
  bool is_pipe() const { return connection_.is_pipe(); }
  bool segmented() const { return connection_.segmented(); }
  bool has_length() const;
  /// Whether a second connection could give the same frames again. JPEGs have no time stamps to tell that by.
  bool may_replay() const;
  std::optional<std::int64_t> frames() const;

  /// Null at the end, for whatever reason.
  Owned<AVPacket> read();
  /// There is one once a packet has been read.
  const std::shared_ptr<const StreamParameters>& track() const { return track_; }
  /// Whether bytes were skipped so far that made no sense. They need not have been the video's.
  bool saw_damage() const { return connection_.logged_damage(); }
  /// After the end: why it came too soon. Empty if it did not.
  const std::string& end_error() const { return end_error_; }

 private:
  bool arrives_as_a_file();
  void choose_stream();
  void select(const AVStream& video);
  bool accept(const AVPacket& packet);
  Owned<AVPacket> receive();
  void end(int code);
  bool ends_before_stated() const;

  Connection connection_;
  AVFormatContext& format_ = connection_.format();
  std::stop_token stop_;
  bool live_ = false;
  std::deque<Owned<AVPacket>> read_ahead_;

  const AVStream* stream_ = nullptr;
  std::shared_ptr<const StreamParameters> track_;
  std::int64_t packets_ = 0;
  std::int64_t video_end_ = 0;  // of the latest frame, in the stream's units of time
  double any_stream_end_ = 0;   // in seconds
  bool last_is_partial_ = false;
  bool ended_ = false;
  std::string end_error_;
};

/// Takes over a first connection to `source`, and waits for a frame. `stop` is that of the connection.
std::unique_ptr<Source> open_live_source(std::unique_ptr<Demuxer> connection, const std::string& source,
                                         const VideoOptions& options, std::stop_source stop);

/// The EXIF orientation that comes nearest to one of FFmpeg's display matrices.
int orientation_of(const std::uint8_t* display_matrix);

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
