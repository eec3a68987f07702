#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "media/video/decoder.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {
namespace {

/// Holds back the packets of a source that comes in bursts, until their time.
class Pacer {
 public:
  Seconds wait_for(const AVPacket& packet, const StreamParameters& track) {
    if (packet.dts == AV_NOPTS_VALUE) return {};
    const Seconds ahead = Seconds(static_cast<double>(packet.dts) * av_q2d(track.time_base)) - (Clock::now() - start_);
    constexpr Seconds kMaxFrame{2};
    constexpr Seconds kMaxLag{30};
    if (ahead - origin_ > kMaxFrame || origin_ - ahead > kMaxLag) origin_ = ahead;
    return ahead - origin_;
  }

 private:
  Clock::time_point start_ = Clock::now();
  Seconds origin_ = Seconds::max();  // is set again wherever the stamps jump
};

/// The packets that were received lately, so that a new connection does not give them again.
class PacketHistory {
 public:
  void add(const AVPacket& packet) {
    constexpr std::size_t kMaxKept = 1 << 17;  // over an hour's
    if (hashes_.size() == kMaxKept) hashes_.pop_front();
    hashes_.push_back(hash(packet));
  }

  /// Looks from `position` on, and moves that past the packet.
  bool find(const AVPacket& packet, std::ptrdiff_t& position) const {
    position = std::find(hashes_.begin() + position, hashes_.end(), hash(packet)) - hashes_.begin() + 1;
    return position <= std::ssize(hashes_);
  }

 private:
  static std::size_t hash(const AVPacket& packet) {
    const std::string_view bytes(reinterpret_cast<const char*>(packet.data), packet.size);
    return std::hash<std::string_view>()(bytes) ^ std::hash<std::int64_t>()(packet.pts);
  }

  std::deque<std::size_t> hashes_;
};

/// One thread receives and another decodes, and neither waits for the stage after it. So nothing piles up in the
/// network's buffers, whether it is the model that is too slow or the decoder.
class LiveSource final : public Source {
 public:
  LiveSource(const Demuxer& first, std::string source, VideoOptions options, std::stop_source stop)
      : Source(std::move(stop)),
        source_(std::move(source)),
        options_(std::move(options)),
        info_{.name = first.name(), .live = true} {}

  LiveSource(const LiveSource&) = delete;
  LiveSource& operator=(const LiveSource&) = delete;
  ~LiveSource() override { stop(); }

  void start(std::unique_ptr<Demuxer> first) {
    connection_ = std::move(first);
    receiver_ = std::jthread([this] { run_receiver(); });
    decoder_ = std::jthread([this] { run_decoder(); });
    // Packets may come for a while before the key frame that makes sense of them.
    const Seconds timeout = std::min<Seconds>(4 * options_.stall, std::chrono::hours(24));
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [&] { return newest_ || ended_; });
    if (newest_) return;
    if (failure_) std::rethrow_exception(failure_);
    if (ended_) fail<InputError>("{}: has no frame that can be decoded", info_.name);
    fail<InputError>("{}: gave no frame that can be decoded in {:g} s", info_.name, timeout.count());
  }

  const VideoInfo& info() const override { return info_; }

  std::optional<DecodedFrame> next() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return newest_ || ended_; });
    if (!newest_ && failure_) std::rethrow_exception(failure_);
    if (newest_) newest_->dropped = newest_->index - delivered_++;
    return std::exchange(newest_, std::nullopt);
  }

 private:
  struct Packet {
    Owned<AVPacket> data;
    std::shared_ptr<const StreamParameters> track;
  };

  /// What has been received is still decoded before the source ends.
  void run_receiver() {
    std::exception_ptr failure;
    try {
      receive();
    } catch (...) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    received_all_ = true;
    receive_error_ = failure;
    changed_.notify_all();
  }

  void run_decoder() try { decode(); } catch (...) {
    end(std::current_exception());
    stop();
  }

  void end(const std::exception_ptr& failure) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(ended_, true)) failure_ = failure;
    changed_.notify_all();
  }

  void receive() {
    Owned<AVPacket> packet = connection_->read();
    if (!packet) fail<InputError>("{}: gave no video: {}", info_.name, why_lost());
    track_ = connection_->track();
    while (packet) {
      for (Pacer pacer; packet; packet = connection_->read()) {
        if (connection_->segmented()) sleep_for(pacer.wait_for(*packet, *connection_->track()), stop_token());
        if (connection_->may_replay()) history_.add(*packet);
        enqueue({std::move(packet), track_});
      }
      packet = reconnect();
    }
  }

  std::string why_lost() const { return connection_->end_error().empty() ? "it has ended" : connection_->end_error(); }

  /// Returns the first new packet of a new connection. Null if the source has come to its end, or after `stop`.
  Owned<AVPacket> reconnect() {
    const std::string reason = why_lost();
    const Clock::time_point lost = Clock::now();
    const auto away = [&] { return Seconds(Clock::now() - lost); };
    const auto may_try = [&] { return !options_.reconnect || away() < *options_.reconnect; };
    const auto is_over = [&] { return is_finished_ || stop_token().stop_requested(); };

    // A server closes the connection at the end of a file, but so does a camera that restarts.
    const bool was_closed = connection_->end_error().empty() && connection_->may_replay();
    is_finished_ = was_closed && (connection_->segmented() || connection_->has_length());
    Owned<AVPacket> packet = was_closed && !is_over() ? try_to_connect(true) : nullptr;
    if (is_over()) return nullptr;
    if (!may_try()) fail<InputError>("{}: is lost: {}", info_.name, reason);
    options_.notice(fmt::format("{}: is lost: {}. Reconnecting", info_.name, reason));

    constexpr Seconds kMaxPause{2};
    for (Seconds pause{0.1}; !packet; pause = std::min(2 * pause, kMaxPause)) {
      if (!may_try()) {
        fail<InputError>("{}: is lost, and did not come back in {:.1f} s: {}", info_.name, away().count(), reason);
      }
      connection_.reset();  // a camera may allow only one
      sleep_for(pause, stop_token());
      if (!is_over()) packet = try_to_connect(was_closed);
      if (is_finished_) options_.notice(fmt::format("{}: has ended meanwhile", info_.name));
      if (is_over()) return nullptr;
    }
    options_.notice(fmt::format("{}: is back after {:.1f} s", info_.name, away().count()));
    warned_of_trust_ = false;
    return packet;
  }

  /// Passes over the packets that were received before. A source that `was_closed` and starts with them is a file.
  Owned<AVPacket> try_to_connect(bool was_closed) try {
    VideoOptions options = options_;
    options.live = true;
    connection_.reset();
    connection_ = std::make_unique<Demuxer>(source_, options, stop_token());
    // A playlist gets its length when it ends, and FFmpeg would then play it from its start.
    is_finished_ = connection_->segmented() && connection_->has_length();
    if (is_finished_) return nullptr;

    constexpr int kRepeatsOfAFile = 50;
    int repeats = 0;
    Owned<AVPacket> packet = connection_->read();
    for (std::ptrdiff_t position = 0; packet && history_.find(*packet, position); ++repeats) {
      packet = was_closed && repeats == kRepeatsOfAFile ? nullptr : connection_->read();
    }
    is_finished_ = was_closed && repeats > 0 && !packet;
    // Where it goes on from the old packets, so does the decoder.
    if (packet && repeats == 0) track_ = connection_->track();
    return packet;
  } catch (const UntrustedServer& error) {
    if (!std::exchange(warned_of_trust_, true)) options_.notice(error.what());
    return nullptr;
  } catch (const InputError&) {
    return nullptr;
  }

  /// A key frame makes all before it needless. The cap is for sources that have none, which heal by themselves.
  void enqueue(Packet packet) {
    constexpr std::size_t kMaxWaiting = 300;
    const std::lock_guard lock(mutex_);
    if ((packet.data->flags & AV_PKT_FLAG_KEY) != 0 || waiting_.size() >= kMaxWaiting) {
      if (first_seen_) skipped_ += std::ssize(waiting_);
      waiting_.clear();
    }
    waiting_.push_back(std::move(packet));
    changed_.notify_all();
  }

  /// Empty at the end, or after `stop`.
  Packet dequeue() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !waiting_.empty() || received_all_ || ended_; });
    if (ended_ || waiting_.empty()) return {};
    Packet packet = std::move(waiting_.front());
    waiting_.pop_front();
    count_ += std::exchange(skipped_, 0);
    return packet;
  }

  void decode() {
    std::optional<Decoder> decoder;
    const auto feed = [&](const AVPacket* packet) {
      decoder->send(packet);
      while (std::optional<DecodedFrame> frame = decoder->receive()) publish(std::move(*frame), *decoder);
    };
    for (Packet packet = dequeue(); packet.data; packet = dequeue()) {
      if (!decoder || decoder->track() != packet.track) {
        if (decoder) feed(nullptr);
        decoder.emplace(info_.name, packet.track, true, options_.ignore_rotation);
      }
      feed(packet.data.get());
    }
    if (stop_token().stop_requested()) return;
    if (decoder) feed(nullptr);
    end(receive_error_);
  }

  void publish(DecodedFrame frame, const Decoder& decoder) {
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = Clock::now();
    if (!first_seen_) {
      first_seen_ = now;
      count_ = 0;
      info_.size = frame.size;
      info_.frame_rate = decoder.frame_rate();
    }
    frame.index = count_++;
    // A source's own stamps start again with each connection, and MJPEG has none.
    frame.time = Seconds(now - *first_seen_).count();
    newest_ = std::move(frame);
    changed_.notify_all();
  }

  const std::string source_;
  const VideoOptions options_;
  VideoInfo info_;

  // The receiver's.
  std::unique_ptr<Demuxer> connection_;
  std::shared_ptr<const StreamParameters> track_;
  PacketHistory history_;
  bool is_finished_ = false;
  bool warned_of_trust_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Packet> waiting_;
  std::optional<DecodedFrame> newest_;
  std::optional<Clock::time_point> first_seen_;
  std::int64_t skipped_ = 0;  // packets thrown away ahead of those that wait
  std::int64_t count_ = 0;
  std::int64_t delivered_ = 0;
  bool received_all_ = false;
  bool ended_ = false;
  std::exception_ptr receive_error_;  // by the receiver
  std::exception_ptr failure_;

  std::stop_callback<std::function<void()>> on_stop_{stop_token(), [this] { end(nullptr); }};

  std::jthread receiver_;  // last, so that they are joined before the rest goes
  std::jthread decoder_;
};

}  // namespace

std::unique_ptr<Source> open_live_source(std::unique_ptr<Demuxer> connection, const std::string& source,
                                         const VideoOptions& options, std::stop_source stop) {
  auto live = std::make_unique<LiveSource>(*connection, source, options, std::move(stop));
  live->start(std::move(connection));
  return live;
}

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
