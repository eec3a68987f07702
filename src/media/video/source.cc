// Opens a source, and reads those that have an end.

#include <cmath>
#include <cstring>
#include <utility>

#include "base/address.h"
#include "base/errors.h"
#include "media/video/decoder.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {
namespace {

/// Gives every frame, and decodes on the thread that asks for one.
class FileSource final : public Source {
 public:
  FileSource(std::unique_ptr<Demuxer> demuxer, const std::string& source, VideoOptions options, std::stop_source stop)
      : Source(std::move(stop)), demuxer_(std::move(demuxer)), options_(std::move(options)) {
    protect(source.substr(source.starts_with("file://") ? std::strlen("file://") : 0));
    first_ = decode();
    if (!first_) fail<InputError>("{}: has no frame that can be decoded", demuxer_->name());
    info_ = {demuxer_->name(), first_->size, decoder_->frame_rate(), demuxer_->frames()};
  }

  const VideoInfo& info() const override { return info_; }
  std::optional<DecodedFrame> next() override { return first_ ? std::exchange(first_, std::nullopt) : decode(); }

 private:
  std::optional<DecodedFrame> decode() {
    for (;;) {
      if (std::optional<DecodedFrame> frame = decoder_ ? decoder_->receive() : std::nullopt) return number(*frame);
      if (ended_) break;
      const Owned<AVPacket> packet = demuxer_->read();
      ended_ = !packet;
      if (packet && !decoder_)
        decoder_.emplace(demuxer_->name(), demuxer_->track(), demuxer_->is_pipe(), options_.ignore_rotation);
      if (decoder_) decoder_->send(packet.get());
    }
    if (!demuxer_->end_error().empty() && !stop_token().stop_requested()) fail_cut_short();
    skips_frames_ |= demuxer_->saw_damage() && count_ + 1 < demuxer_->frames();
    warn_of_damage();
    return std::nullopt;
  }

  DecodedFrame number(DecodedFrame& frame) {
    // Stamps may be missing, or start again where two recordings were joined.
    const double stamp = frame.time;
    // A long step alone is no sign of damage, since a frame rate may vary.
    skips_frames_ |= count_ > 0 && demuxer_->saw_damage() && (stamp - origin_ - time_) * decoder_->frame_rate() > 1.5;
    warn_of_damage();
    if (count_ > 0 && stamp - origin_ > time_) {
      time_ = stamp - origin_;
    } else {
      time_ += count_ > 0 ? 1 / decoder_->frame_rate() : 0;
      if (!std::isnan(stamp)) origin_ = stamp - time_;
    }
    frame.index = count_++;
    frame.time = time_;
    return std::move(frame);
  }

  void warn_of_damage() {
    // A fault at the very end gets an error of its own.
    if (!decoder_ || !(decoder_->saw_damage() || skips_frames_) || !demuxer_->end_error().empty()) return;
    if (std::exchange(warned_of_damage_, true)) return;
    options_.notice(fmt::format("{}: is damaged near frame {}. From there on, frames may be missing or smeared",
                                demuxer_->name(), count_));
  }

  [[noreturn]] void fail_cut_short() const {
    const std::optional<std::int64_t> stated = demuxer_->frames();
    if (count_ == 0 && is_address(demuxer_->name())) {
      fail<InputError>(
          "{}: gave no frame: {}. If its index is at its end, the server must allow seeking. Download it first",
          demuxer_->name(), demuxer_->end_error());
    }
    fail<InputError>("{}: is cut short at frame {}{}, after {:.2f} s: {}. Copy or download it again", demuxer_->name(),
                     count_, stated > count_ ? fmt::format(" of {}", *stated) : "", time_, demuxer_->end_error());
  }

  std::unique_ptr<Demuxer> demuxer_;
  VideoOptions options_;
  std::optional<Decoder> decoder_;
  VideoInfo info_;
  std::optional<DecodedFrame> first_;
  std::int64_t count_ = 0;
  double origin_ = 0;
  double time_ = 0;
  bool ended_ = false;
  bool skips_frames_ = false;
  bool warned_of_damage_ = false;
};

}  // namespace

std::unique_ptr<Source> open_source(const std::string& source, const VideoOptions& options) {
  const std::stop_source stop;
  auto demuxer = std::make_unique<Demuxer>(source, options, stop.get_token());
  if (demuxer->live()) return open_live_source(std::move(demuxer), source, options, stop);
  return std::make_unique<FileSource>(std::move(demuxer), source, options, stop);
}

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
