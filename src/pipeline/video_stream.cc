// A video as the pipeline's source.

#include <algorithm>
#include <deque>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/errors.h"
#include "base/options.h"
#include "media/video/video.h"
#include "pipeline/frame_tracker.h"
#include "pipeline/model_stage.h"
#include "pipeline/ordered_loop.h"
#include "runtime/scheduler.h"

namespace nightglass {
namespace {

void check(const VideoOptions& options) {
  if (!(options.stall.count() > 0)) fail<ArgumentError>("stall is {} s; expected more than 0", options.stall.count());
  if (options.reconnect && !(options.reconnect->count() >= 0)) {
    fail<ArgumentError>("reconnect is {} s; expected 0 or more", options.reconnect->count());
  }
  require_range("every", options.every, 1, INT32_MAX);
  const Counter checked(options.lines, options.zones, {.max_gap = options.max_gap});
}

constexpr float kWeakScore = 0.1F;

/// A barely trained model gives thousands of weak boxes for any picture, which cost much time and keep no track alive.
bool has_useful_weak_boxes(const Model& model) {
  constexpr std::size_t kMostOnBlank = 100;
  const int channels = model.info().input.channels;
  const std::vector<std::uint8_t> grey(channels, 128);
  const Prediction blank = model.predict(ImageView{grey.data(), 1, 1, channels}, {.letterbox = false});
  const auto is_hit = [](const Candidate& box) { return std::ranges::max(box.scores) > 0; };
  return std::cmp_less_equal(std::ranges::count_if(blank.decode({kWeakScore}), is_hit), kMostOnBlank);
}

/// The tracker also wants the boxes that are too weak to report.
std::vector<Stage> detection_stages(const Model& model, DetectOptions detect, const VideoOptions& options,
                                    std::vector<Stage> later) {
  later.insert(later.begin(), detect_stage(model, detect));
  if (wants_tracks(options) && detect.threshold > kWeakScore && has_useful_weak_boxes(model)) {
    detect.threshold = kWeakScore;
    later.front() = detect_stage(model, detect);
  }
  return later;
}

/// Each result holds a frame, so there are few.
int video_workers(int wanted) {
  constexpr int kMostWorkers = 16;
  return std::clamp(wanted, 1, std::min(3 * os::usable_cores(), kMostWorkers));
}

}  // namespace

/// Workers take turns at the decoder, and then each converts its frame and takes it through the stages.
class VideoStream::State : public video::ForkGuard {
 public:
  State(const std::string& source, const VideoOptions& options, std::vector<Stage> stages, int workers, float threshold)
      : notice_(options.notice),
        every_(options.every),
        stages_(std::move(stages)),
        workers_(video_workers(workers)),
        source_(open(source, options)),
        loop_([this] { return next_job(); }, loop_limits()) {
    if (wants_tracks(options)) tracker_.emplace(info(), options, threshold);
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { stop(); }

  const VideoInfo& info() const { return source_->info(); }

  std::optional<VideoFrame> next(Timeout timeout) {
    require_same_process();
    const auto deadline = deadline_after(timeout);
    for (bool is_ready = false; !is_ready;) {
      constexpr std::chrono::milliseconds kNoticePeriod{50};
      is_ready = loop_.wait_until(std::min(deadline, std::chrono::steady_clock::now() + kNoticePeriod));
      pass_on_notices();
      if (!is_ready && std::chrono::steady_clock::now() >= deadline) {
        fail<TimeoutError>("{}: gave no frame within {:.3g} s", info().name, timeout->count());
      }
    }
    try {
      if (std::optional<PipelineItem> item = loop_.next()) {
        auto frame = std::any_cast<VideoFrame>(std::move(item->extra));
        if (tracker_) tracker_->update(frame);
        return frame;
      }
    } catch (...) {
      stop();
      throw;
    }
    stop();
    return std::nullopt;
  }

  void stop() {
    loop_.stop();
    source_->stop();
  }

 private:
  std::unique_ptr<video::Source> open(const std::string& source, VideoOptions options) {
    check(options);
    options.notice = [this](const std::string& message) { post(message); };
    return video::open_source(source, options);
  }

  /// A live frame is taken only when it is asked for, to be fresh.
  OrderedLoop::Limits loop_limits() const {
    return info().live ? OrderedLoop::Limits{1, 0} : OrderedLoop::Limits{workers_, workers_ + std::size_t{1}};
  }

  OrderedLoop::Job next_job() {
    std::optional<video::DecodedFrame> decoded = source_->next();
    while (decoded && decoded->index < next_wanted_) decoded = source_->next();
    if (!decoded) return nullptr;
    next_wanted_ = every_ > 1 ? decoded->index + every_ : 0;
    return [this, picture = std::move(*decoded)]() mutable {
      // At once, since the decoder may be waiting for the frame's memory.
      Image image = std::exchange(picture.to_rgb, nullptr)(demand_);
      PipelineItem item{static_cast<std::size_t>(picture.index), picture.size};
      for (const Stage& stage : stages_) stage(image, item);
      // A caller who has asked for pixels would otherwise convert each frame on its own thread.
      if (DeferredPixels* deferred = DeferredPixels::of(image); deferred != nullptr && *demand_)
        image = Image(deferred->decoded());
      return PipelineItem{.extra = VideoFrame{image, picture.index, picture.time, picture.dropped,
                                              std::move(item.detections), std::move(item.classes)}};
    };
  }

  void post(const std::string& message) {
    constexpr std::size_t kMostKept = 64;  // for a caller who has stopped asking
    const std::lock_guard lock(mutex_);
    if (notices_.size() == kMostKept) notices_.pop_front();
    notices_.push_back(message);
  }

  void pass_on_notices() {
    std::unique_lock lock(mutex_);
    const std::deque<std::string> notices = std::exchange(notices_, {});
    lock.unlock();
    if (notice_) std::ranges::for_each(notices, notice_);
  }

  std::function<void(const std::string&)> notice_;
  int every_;
  std::int64_t next_wanted_ = 0;
  std::vector<Stage> stages_;
  PixelDemand demand_ = demand_for(stages_);
  int workers_;
  std::optional<FrameTracker> tracker_;
  std::mutex mutex_;
  std::deque<std::string> notices_;
  std::unique_ptr<video::Source> source_;  // after what its notices use
  OrderedLoop loop_;                       // last, so that its workers end before the rest goes
};

VideoStream::VideoStream(const std::string& source, const Model& model, const DetectOptions& detect,
                         const VideoOptions& options)
    : VideoStream(source, model, detect, options, {}) {}

VideoStream::VideoStream(const std::string& source, const Model& model, const DetectOptions& detect,
                         const VideoOptions& options, std::vector<Stage> later)
    : state_(at_boundary([&] {
        return std::make_unique<State>(source, options, detection_stages(model, detect, options, std::move(later)),
                                       model.worker_count(), detect.threshold);
      })) {}

VideoStream::VideoStream(const std::string& source, const VideoOptions& options)
    : VideoStream(source, std::vector<Stage>(), 2, options) {}

VideoStream::VideoStream(const std::string& source, std::vector<Stage> stages, int workers, const VideoOptions& options)
    : state_(at_boundary([&] { return std::make_unique<State>(source, options, std::move(stages), workers, 0); })) {}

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
