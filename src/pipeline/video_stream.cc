// The threads that let decoding, the network and encoding overlap.

#include "media/video/video.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include "base/errors.h"
#include "base/options.h"
#include "base/os.h"
#include "runtime/scheduler.h"

namespace nightglass {
namespace {

using Detect = std::function<std::vector<Detection>(const Image& image)>;

void check(const VideoOptions& options) {
  if (!(options.stall.count() > 0)) fail<ArgumentError>("stall is {} s; expected more than 0", options.stall.count());
  if (options.reconnect && !(options.reconnect->count() >= 0)) {
    fail<ArgumentError>("reconnect is {} s; expected 0 or more", options.reconnect->count());
  }
}

}  // namespace

/// Workers take turns at the source, and then each takes its frame through the network.
class VideoStream::State : public video::OfThisProcess {
 public:
  State(const std::string& source, VideoOptions options, Detect detect, int workers)
      : notice_(std::move(options.notice)), detect_(std::move(detect)) {
    check(options);
    options.notice = [this](const std::string& message) { post(message); };
    source_ = video::open_source(source, options);
    // More would only make a live picture older.
    window_ = info().live ? 1 : workers + 1;
    try {
      for (int i = 0; i < (info().live ? 1 : workers); ++i) workers_.emplace_back([this] { work(); });
    } catch (...) {
      stop();
      throw;
    }
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { stop(); }

  const VideoInfo& info() const { return source_->info(); }

  std::optional<VideoFrame> next(Timeout timeout) {
    require_ours();
    const auto deadline = deadline_after(timeout);
    std::unique_lock lock(mutex_);
    if (info().live && slots_.empty()) {
      wanted_ = true;
      has_room_.notify_one();
    }
    const auto is_ready = [&] { return stopped_ || (!slots_.empty() && slots_.front().done); };
    do {
      if (!has_news_.wait_until(lock, deadline, [&] { return is_ready() || !notices_.empty(); })) {
        fail<TimeoutError>("{}: gave no frame within {:.3g} s", info().name, timeout->count());
      }
      pass_on_notices(lock);
    } while (!is_ready());
    if (stopped_) return std::nullopt;

    Slot slot = std::move(slots_.front());
    slots_.pop_front();
    has_room_.notify_one();
    lock.unlock();
    if (!slot.frame) stop();
    if (slot.failure) std::rethrow_exception(slot.failure);
    return std::move(slot.frame);
  }

  void stop() {
    source_->stop();
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    has_room_.notify_all();
    has_news_.notify_all();
  }

 private:
  /// A place in the order of results. With neither a frame nor a failure, it is the end.
  struct Slot {
    std::optional<VideoFrame> frame{};
    std::exception_ptr failure{};
    bool done = false;
  };

  void post(const std::string& message) {
    constexpr std::size_t kMostKept = 64;  // for a caller who has stopped asking
    const std::lock_guard lock(mutex_);
    if (notices_.size() == kMostKept) notices_.pop_front();
    notices_.push_back(message);
    has_news_.notify_all();
  }

  void pass_on_notices(std::unique_lock<std::mutex>& lock) {
    const std::deque<std::string> notices = std::exchange(notices_, {});
    if (notices.empty() || !notice_) return;
    lock.unlock();
    for (const std::string& message : notices) notice_(message);
    lock.lock();
  }

  /// Null once the stream has stopped. A live source's frame is taken only when it is asked for, so that it is fresh.
  Slot* claim_slot() {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [&] { return stopped_ || (slots_.size() < window_ && (wanted_ || !info().live)); });
    wanted_ = false;
    return stopped_ ? nullptr : &slots_.emplace_back();
  }

  void work() {
    for (bool goes_on = true; goes_on;) {
      Slot* slot = nullptr;
      Slot result{.done = true};
      try {
        std::unique_lock turn(source_turn_);
        slot = exhausted_ ? nullptr : claim_slot();
        if (slot == nullptr) return;
        exhausted_ = true;  // unless it gives a picture
        if (const std::optional<video::Picture> picture = source_->next()) {
          exhausted_ = false;
          turn.unlock();
          result.frame = examine(*picture);
        }
      } catch (...) {
        result.failure = std::current_exception();
      }
      goes_on = result.frame.has_value();
      const std::lock_guard lock(mutex_);
      if (slot == nullptr) slot = &slots_.emplace_back();
      *slot = std::move(result);
      if (slot == &slots_.front()) has_news_.notify_all();
    }
  }

  VideoFrame examine(const video::Picture& picture) const {
    VideoFrame frame{picture.develop(), picture.index, picture.time, picture.dropped};
    if (detect_) frame.detections = detect_(frame.image);
    return frame;
  }

  std::function<void(const std::string&)> notice_;
  Detect detect_;
  std::size_t window_ = 1;

  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_news_;
  std::deque<Slot> slots_;
  std::deque<std::string> notices_;
  bool wanted_ = false;
  bool stopped_ = false;

  std::mutex source_turn_;
  bool exhausted_ = false;
  std::unique_ptr<video::Source> source_;  // after what its notices use
  std::vector<std::jthread> workers_;      // last, so that they are joined before the rest goes
};

VideoStream::VideoStream(const std::string& source, const Model& model, const DetectOptions& detect,
                         const VideoOptions& options)
    : state_(at_boundary([&] {
        model.detect(std::span<const ImageView>(), detect);  // checks the options
        // One for each core keeps the network busy while another decodes. Each holds a frame.
        constexpr int kMostWorkers = 16;
        return std::make_unique<State>(
            source, options, [model, detect](const Image& image) { return model.detect(image, detect); },
            std::min(model.info().threads + 1, kMostWorkers));
      })) {}

VideoStream::VideoStream(const std::string& source, const VideoOptions& options)
    : state_(at_boundary([&] { return std::make_unique<State>(source, options, nullptr, 2); })) {}

VideoStream::VideoStream(VideoStream&&) noexcept = default;

VideoStream& VideoStream::operator=(VideoStream&& other) noexcept {
  const VideoStream old(std::move(*this));
  state_ = std::move(other.state_);
  return *this;
}

VideoStream::~VideoStream() {
  if (state_ && state_->is_inherited()) std::ignore = state_.release();
}

const VideoInfo& VideoStream::info() const {
  return state_->info();
}

std::optional<VideoFrame> VideoStream::next(Timeout timeout) {
  return at_boundary([&] { return state_->next(timeout); });
}

void VideoStream::stop() {
  if (!state_->is_inherited()) state_->stop();
}

}  // namespace nightglass
