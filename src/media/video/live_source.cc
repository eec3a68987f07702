#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "media/video/decoder.h"

namespace nightglass::video {
namespace {

/// Holds back the packets of a source that comes in bursts, until their time.
class Pacer {
 public:
  Seconds wait_for(const AVPacket& packet, const Track& track) {
    if (packet.dts == AV_NOPTS_VALUE) return {};
    const Seconds ahead = Seconds(static_cast<double>(packet.dts) * av_q2d(track.time_base)) - (Clock::now() - start_);
    constexpr Seconds kLongestFrame{2};
    constexpr Seconds kLongestCatchingUp{30};
    if (ahead - origin_ > kLongestFrame || origin_ - ahead > kLongestCatchingUp) origin_ = ahead;
    return ahead - origin_;
  }

 private:
  Clock::time_point start_ = Clock::now();
  Seconds origin_ = Seconds::max();  // is set again wherever the stamps jump
};

/// One thread receives and another decodes, and neither waits for the stage after it. So nothing piles up in the
/// network's buffers, whether it is the model that is too slow or the decoder.
class LiveSource final : public Source {
 public:
  LiveSource(const Demuxer& first, std::string source, VideoOptions options, std::stop_source stop)
      : source_(std::move(source)),
        options_(std::move(options)),
        stop_(std::move(stop)),
        info_{.name = first.name(), .live = true} {}

  LiveSource(const LiveSource&) = delete;
  LiveSource& operator=(const LiveSource&) = delete;
  ~LiveSource() override { stop(); }

  void start(std::unique_ptr<Demuxer> first) {
    connection_ = std::move(first);
    receiver_ = std::jthread([this] { receive_to_the_end(); });
    decoder_ = std::jthread([this] { decode_to_the_end(); });
    // Packets may come for a while before the key frame that makes sense of them.
    const Seconds patience = std::min<Seconds>(4 * options_.stall, std::chrono::hours(24));
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, patience, [&] { return newest_ || ended_; });
    if (newest_) return;
    if (failure_) std::rethrow_exception(failure_);
    fail<InputError>("{}: gave no frame that can be decoded in {:g} s", info_.name, patience.count());
  }

  const VideoInfo& info() const override { return info_; }

  std::optional<Picture> next() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return newest_ || ended_; });
    if (!newest_ && failure_) std::rethrow_exception(failure_);
    if (newest_) newest_->dropped = newest_->index - given_++;
    return std::exchange(newest_, std::nullopt);
  }

  void stop() override {
    stop_.request_stop();
    end(nullptr);
  }

 private:
  struct Packet {
    Owned<AVPacket> data;
    std::shared_ptr<const Track> track;
  };

  /// What has been received is still decoded before the failure ends the source.
  void receive_to_the_end() try { receive(); } catch (...) {
    const std::lock_guard lock(mutex_);
    given_up_ = std::current_exception();
    changed_.notify_all();
  }

  void decode_to_the_end() try { decode(); } catch (...) {
    end(std::current_exception());
    stop_.request_stop();
  }

  void end(const std::exception_ptr& failure) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(ended_, true)) failure_ = failure;
    changed_.notify_all();
  }

  void receive() {
    Owned<AVPacket> packet = connection_->read();
    if (!packet) fail<InputError>("{}: gave no video: {}", info_.name, why_lost());
    while (packet) {
      for (Pacer pacer; packet; packet = connection_->read()) {
        if (connection_->segmented()) sleep_for(pacer.wait_for(*packet, *connection_->track()), stop_.get_token());
        enqueue({std::move(packet), connection_->track()});
      }
      packet = reconnect();
    }
  }

  std::string why_lost() const { return connection_->fault().empty() ? "it has ended" : connection_->fault(); }

  /// Returns the first packet of a new connection, or null after `stop`.
  Owned<AVPacket> reconnect() {
    if (stop_.stop_requested()) return nullptr;
    const std::string reason = why_lost();
    const Clock::time_point lost = Clock::now();
    const auto away = [&] { return Seconds(Clock::now() - lost); };
    const auto may_try = [&] { return !options_.reconnect || away() < *options_.reconnect; };
    if (!may_try()) fail<InputError>("{}: is lost: {}", info_.name, reason);
    options_.notice(fmt::format("{}: is lost: {}. Reconnecting", info_.name, reason));

    constexpr Seconds kLongestPause{2};
    for (Seconds pause{0.1}; may_try(); pause = std::min(2 * pause, kLongestPause)) {
      connection_.reset();  // a camera may allow only one
      sleep_for(pause, stop_.get_token());
      if (stop_.stop_requested()) return nullptr;
      if (Owned<AVPacket> packet = try_to_connect()) {
        options_.notice(fmt::format("{}: is back after {:.1f} s", info_.name, away().count()));
        return packet;
      }
    }
    fail<InputError>("{}: is lost, and did not come back in {:.1f} s: {}", info_.name, away().count(), reason);
  }

  Owned<AVPacket> try_to_connect() try {
    connection_ =
        std::make_unique<Demuxer>(source_, VideoOptions{.live = true, .stall = options_.stall}, stop_.get_token());
    return connection_->read();
  } catch (const InputError&) {
    return nullptr;
  }

  /// A key frame makes all before it needless. The cap is for sources that have none, which heal by themselves.
  void enqueue(Packet packet) {
    constexpr std::size_t kMostWaiting = 300;
    const std::lock_guard lock(mutex_);
    if ((packet.data->flags & AV_PKT_FLAG_KEY) != 0 || waiting_.size() >= kMostWaiting) {
      if (first_seen_) skipped_ += std::ssize(waiting_);
      waiting_.clear();
    }
    waiting_.push_back(std::move(packet));
    changed_.notify_all();
  }

  /// Empty after `stop`.
  Packet dequeue() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !waiting_.empty() || given_up_ || ended_; });
    if (ended_) return {};
    if (waiting_.empty()) std::rethrow_exception(given_up_);
    Packet packet = std::move(waiting_.front());
    waiting_.pop_front();
    count_ += std::exchange(skipped_, 0);
    return packet;
  }

  void decode() {
    std::optional<Decoder> decoder;
    for (Packet packet = dequeue(); packet.data; packet = dequeue()) {
      if (!decoder || decoder->track() != packet.track) {
        decoder.emplace(info_.name, packet.track, true, options_.ignore_rotation);
      }
      decoder->send(packet.data.get());
      while (std::optional<Picture> picture = decoder->receive()) publish(std::move(*picture), *decoder);
    }
  }

  void publish(Picture picture, const Decoder& decoder) {
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = Clock::now();
    if (!first_seen_) {
      first_seen_ = now;
      count_ = 0;
      info_.size = picture.size;
      info_.frame_rate = decoder.frame_rate();
    }
    picture.index = count_++;
    // A source's own stamps start again with each connection, and MJPEG has none.
    picture.time = Seconds(now - *first_seen_).count();
    newest_ = std::move(picture);
    changed_.notify_all();
  }

  const std::string source_;
  const VideoOptions options_;
  std::stop_source stop_;
  VideoInfo info_;
  std::unique_ptr<Demuxer> connection_;  // the receiver's

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Packet> waiting_;
  std::optional<Picture> newest_;
  std::optional<Clock::time_point> first_seen_;
  std::int64_t skipped_ = 0;  // packets thrown away ahead of those that wait
  std::int64_t count_ = 0;
  std::int64_t given_ = 0;
  bool ended_ = false;
  std::exception_ptr given_up_;  // by the receiver
  std::exception_ptr failure_;

  std::jthread receiver_;  // last, so that they are joined before the rest goes
  std::jthread decoder_;
};

}  // namespace

std::unique_ptr<Source> follow_live(std::unique_ptr<Demuxer> connection, const std::string& source,
                                    const VideoOptions& options, std::stop_source stop) {
  auto live = std::make_unique<LiveSource>(*connection, source, options, std::move(stop));
  live->start(std::move(connection));
  return live;
}

}  // namespace nightglass::video
