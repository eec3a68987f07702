#pragma once

#include <cmath>
#include <optional>

#include "base/errors.h"
#include "nightglass/tracking.h"

// What the tracker and the counter share.
namespace nightglass {

/// The time of each update, for callers that may or may not know it. It checks the options too.
class FrameClock {
 public:
  explicit FrameClock(const TrackerOptions& options) : period_(1 / options.frame_rate) {
    if (!(options.frame_rate > 0 && std::isfinite(options.frame_rate + period_))) {
      fail<ArgumentError>("frame_rate is {}; expected more than 0 frames a second", options.frame_rate);
    }
    if (!(options.max_gap >= 0 && std::isfinite(options.max_gap))) {
      fail<ArgumentError>("max_gap is {}; expected 0 or more seconds", options.max_gap);
    }
    require_fraction("threshold", options.threshold);
  }

  /// Returns the seconds since the last update, or one period at the first.
  double advance(std::optional<double> time) {
    const double next = time.value_or(now_ ? *now_ + period_ : 0);
    if (!std::isfinite(next)) fail<ArgumentError>("time is {}; expected seconds", next);
    if (now_ && next < *now_) fail<ArgumentError>("time is {}; expected at least the last frame's {}", next, *now_);
    const double elapsed = now_ ? next - *now_ : period_;
    now_ = next;
    return elapsed;
  }

  double period() const { return period_; }
  double now() const { return now_.value_or(0); }

 private:
  double period_;
  std::optional<double> now_;
};

/// An object's class by the majority of its scores, in constant memory (Boyer and Moore's vote).
class ClassVote {
 public:
  void add(int class_id, float score) {
    if (lead_ <= 0) leader_ = class_id;
    lead_ += class_id == leader_ ? score : -score;
    if (lead_ >= 0) return;
    leader_ = class_id;
    lead_ = -lead_;
  }

  int leader() const { return leader_; }

 private:
  int leader_ = 0;
  float lead_ = 0;
};

/// Whether it has a score, a place and an area.
inline bool is_trackable(const Detection& detection) {
  constexpr float kLeast = 1e-6F;  // so that squares stay within the range of floats
  constexpr float kMost = 1e9F;
  const auto& [left, top, width, height] = detection.box;
  return std::isfinite(detection.score) && width > kLeast && height > kLeast &&
         std::abs(left) + std::abs(top) + width + height < kMost;
}

}  // namespace nightglass
