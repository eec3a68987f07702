#pragma once

#include <memory>
#include <optional>
#include <string>

#include "media/video/buffer_pool.h"
#include "media/video/demuxer.h"
#include "media/video/video.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {

/// Whether NVDEC gives the same pixels as FFmpeg's own decoder, and saves more time than it takes to start.
bool suits_video_engine(const AVCodecParameters& video, std::optional<std::int64_t> frames);

/// Turns one stream's packets into frames. Those that are too damaged to decode are skipped.
class Decoder {
 public:
  /// Throws InputError if FFmpeg lacks the codec. The host decodes if the `engine` turns out not to.
  Decoder(const std::string& name, std::shared_ptr<const StreamParameters> track, bool live, bool ignore_rotation,
          VideoEngine engine = {});

  const std::shared_ptr<const StreamParameters>& track() const { return track_; }
  double frame_rate() const;
  /// Whether anything so far was skipped or patched up.
  bool saw_damage() const { return saw_damage_; }

  /// Null says that no more will come. Each call is followed by `receive` until that gives none.
  void send(const AVPacket* packet);
  /// The time is the frame's own stamp, or NaN without one.
  std::optional<DecodedFrame> receive();

 private:
  void attach_engine();

  std::string name_;
  std::shared_ptr<const StreamParameters> track_;
  VideoEngine engine_;  // before the codec, which uses its GPU
  Owned<AVCodecContext> codec_;
  std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>();
  bool ignore_rotation_;
  int orientation_;
  bool saw_damage_ = false;
};

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
