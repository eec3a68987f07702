#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "media/video/buffer_pool.h"
#include "media/video/demuxer.h"
#include "media/video/video.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {

/// Turns one stream's packets into frames. Those that are too damaged to decode are skipped. It uses no GPU's video
/// engine, since FFmpeg does not learn what damage one has patched up.
class Decoder {
 public:
  /// Throws InputError if FFmpeg lacks the codec. `low_delay` is for a source whose next frame may be long in coming.
  Decoder(const std::string& name, std::shared_ptr<const StreamParameters> track, bool low_delay, bool ignore_rotation);

  const std::shared_ptr<const StreamParameters>& track() const { return track_; }
  double frame_rate() const;
  /// Whether anything so far was skipped or patched up.
  bool saw_damage() const { return saw_damage_; }

  /// Null says that no more will come. Each call is followed by `receive` until that gives none.
  void send(const AVPacket* packet);
  /// The time is the frame's own stamp, or NaN without one.
  std::optional<DecodedFrame> receive();

 private:
  std::string name_;
  std::shared_ptr<const StreamParameters> track_;
  std::atomic<bool> concealed_ = false;  // before the codec, whose threads set it
  Owned<AVCodecContext> codec_;
  std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>();
  bool ignore_rotation_;
  int orientation_;
  bool saw_damage_ = false;
};

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
