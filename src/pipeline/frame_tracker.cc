#include "pipeline/frame_tracker.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "ops/box.h"

namespace nightglass {
namespace {

void require_in_frame(const char* what, std::span<const Point> points, const VideoInfo& video) {
  const auto [left, right] = std::ranges::minmax(points, {}, &Point::x);
  const auto [top, bottom] = std::ranges::minmax(points, {}, &Point::y);
  const bool in_fractions = std::max(right.x, bottom.y) <= 1;
  if (!in_fractions && right.x > 0 && bottom.y > 0 && left.x < static_cast<float>(video.size.width) &&
      top.y < static_cast<float>(video.size.height)) {
    return;
  }
  fail<ArgumentError>("{}: the {} that starts at {},{} {}; expected pixels within {}x{}", video.name, what, points[0].x,
                      points[0].y, in_fractions ? "seems to be in fractions" : "lies outside the frame",
                      video.size.width, video.size.height);
}

/// For each detection, the best of those that are the same object: a network gives one box for each class that it
/// wavers between, and a car that may be a truck must count once.
std::vector<std::size_t> best_of_each_object(const std::vector<Detection>& found) {
  constexpr float kSameBox = 0.8F;
  const auto box = [&](std::size_t i) { return to_fractions(found[i].box, {1, 1}); };
  std::vector<std::size_t> best(found.size());
  std::iota(best.begin(), best.end(), 0);
  std::vector<std::size_t> by_left = best;
  std::erase_if(by_left, [&](std::size_t i) { return !is_finite(found[i].box.left); });
  std::ranges::sort(by_left, {}, [&](std::size_t i) { return found[i].box.left; });
  for (auto a = by_left.begin(); a != by_left.end(); ++a) {
    const float limit = found[*a].box.left + (1 - kSameBox) * found[*a].box.width;
    for (auto b = a + 1; b != by_left.end() && found[*b].box.left <= limit; ++b) {
      if (found[*a].class_id == found[*b].class_id || !ops::overlaps(box(*a), box(*b), kSameBox, 0)) continue;
      const auto [better, worse] = std::minmax(*a, *b);
      best[worse] = std::min(best[worse], better);
    }
  }
  for (std::size_t& index : best) index = best[index];
  return best;
}

}  // namespace

FrameTracker::FrameTracker(const VideoInfo& video, const VideoOptions& options, float threshold)
    : options_{video.frame_rate / options.every, threshold, options.max_gap},
      tracker_(options_),
      counter_(options.lines, options.zones, options_) {
  for (const Line& line : options.lines) require_in_frame("line", std::array{line.start, line.end}, video);
  for (const Zone& zone : options.zones) require_in_frame("zone", zone.corners, video);
}

void FrameTracker::update(VideoFrame& frame) {
  time_ = std::max(time_, frame.time);  // some files' time stamps go back
  std::vector<Detection>& found = frame.detections;
  std::ranges::stable_sort(found, std::greater(), &Detection::score);  // a caller's stage may have added some
  const std::vector<std::size_t> best = best_of_each_object(found);
  std::vector<Detection> objects;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (best[i] == i) objects.push_back(found[i]);
  }
  const Tracks tracks = tracker_.update(std::move(objects), time_);
  if (!counter_.counts().empty()) frame.counts = counter_.update(tracks, time_);

  std::erase_if(found, [&](const Detection& one) { return one.score <= options_.threshold; });
  for (std::size_t i = 0, next = 0; i < found.size(); ++i) {
    frame.track_ids.push_back(best[i] == i ? tracks.track_ids[next++] : frame.track_ids[best[i]]);
  }
}

}  // namespace nightglass
