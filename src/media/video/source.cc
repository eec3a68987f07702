// Opens a source, and reads those that have an end.

#include <cmath>
#include <cstring>
#include <utility>

#include "base/address.h"
#include "base/errors.h"
#include "media/video/decoder.h"

namespace nightglass::video {
namespace {

/// Gives every frame, and decodes on the thread that asks for one.
class Recording final : public Source {
 public:
  Recording(std::unique_ptr<Demuxer> demuxer, const std::string& source, VideoOptions options, std::stop_source stop)
      : Source(std::move(stop)), demuxer_(std::move(demuxer)), options_(std::move(options)) {
    protect(source.substr(source.starts_with("file://") ? std::strlen("file://") : 0));
    first_ = decode();
    if (!first_) fail<InputError>("{}: has no frame that can be decoded", demuxer_->name());
    info_ = {demuxer_->name(), first_->size, decoder_->frame_rate(), demuxer_->frames()};
  }

  const VideoInfo& info() const override { return info_; }
  std::optional<Picture> next() override { return first_ ? std::exchange(first_, std::nullopt) : decode(); }

 private:
  std::optional<Picture> decode() {
    for (;;) {
      if (std::optional<Picture> picture = decoder_ ? decoder_->receive() : std::nullopt) return number(*picture);
      if (ended_) break;
      const Owned<AVPacket> packet = demuxer_->read();
      ended_ = !packet;
      if (packet && !decoder_) decoder_.emplace(demuxer_->name(), demuxer_->track(), false, options_.ignore_rotation);
      if (decoder_) decoder_->send(packet.get());
    }
    if (!demuxer_->fault().empty() && !stop_token().stop_requested()) fail_cut_short();
    skips_frames_ |= demuxer_->met_damage() && count_ + 1 < demuxer_->frames();
    mention_damage();
    return std::nullopt;
  }

  Picture number(Picture& picture) {
    // Stamps may be missing, or start again where two recordings were joined.
    const double stamp = picture.time;
    // A long step alone is no sign of damage, since a frame rate may vary.
    skips_frames_ |= count_ > 0 && demuxer_->met_damage() && (stamp - origin_ - time_) * decoder_->frame_rate() > 1.5;
    mention_damage();
    if (count_ > 0 && stamp - origin_ > time_) {
      time_ = stamp - origin_;
    } else {
      time_ += count_ > 0 ? 1 / decoder_->frame_rate() : 0;
      if (!std::isnan(stamp)) origin_ = stamp - time_;
    }
    picture.index = count_++;
    picture.time = time_;
    return std::move(picture);
  }

  void mention_damage() {
    // A fault at the very end gets an error of its own.
    if (!decoder_ || !(decoder_->met_damage() || skips_frames_) || !demuxer_->fault().empty()) return;
    if (std::exchange(mentioned_damage_, true)) return;
    options_.notice(fmt::format("{}: is damaged near frame {}. From there on, frames may be missing or smeared",
                                demuxer_->name(), count_));
  }

  [[noreturn]] void fail_cut_short() const {
    const std::optional<std::int64_t> stated = demuxer_->frames();
    if (count_ == 0 && is_address(demuxer_->name())) {
      fail<InputError>(
          "{}: gave no frame: {}. If its index is at its end, the server must allow seeking. Download it first",
          demuxer_->name(), demuxer_->fault());
    }
    fail<InputError>("{}: is cut short at frame {}{}, after {:.2f} s: {}. Copy or download it again", demuxer_->name(),
                     count_, stated > count_ ? fmt::format(" of {}", *stated) : "", time_, demuxer_->fault());
  }

  std::unique_ptr<Demuxer> demuxer_;
  VideoOptions options_;
  std::optional<Decoder> decoder_;
  VideoInfo info_;
  std::optional<Picture> first_;
  std::int64_t count_ = 0;
  double origin_ = 0;
  double time_ = 0;
  bool ended_ = false;
  bool skips_frames_ = false;
  bool mentioned_damage_ = false;
};

}  // namespace

std::unique_ptr<Source> open_source(const std::string& source, const VideoOptions& options) {
  reject_foreign_source(source);
  if (is_frame_pattern(source)) return open_numbered_frames(source, options);
  const std::stop_source stop;
  auto demuxer = std::make_unique<Demuxer>(source, options, stop.get_token());
  if (demuxer->live()) return follow_live(std::move(demuxer), source, options, stop);
  return std::make_unique<Recording>(std::move(demuxer), source, options, stop);
}

}  // namespace nightglass::video
