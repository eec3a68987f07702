#pragma once

#include "nightglass/video.h"

namespace nightglass {

inline bool wants_tracks(const VideoOptions& options) {
  return options.track || !options.lines.empty() || !options.zones.empty();
}

/// Tracks and counts for one VideoStream. This is no Stage, since it needs the frames in order.
class FrameTracker {
 public:
  /// Boxes that score no more than `threshold` keep tracks alive, and are then removed.
  /// Throws ArgumentError for a line or a zone that nothing in this video could cross.
  FrameTracker(const VideoInfo& video, const VideoOptions& options, float threshold);

  /// Fills in `track_ids` and `counts`.
  void update(VideoFrame& frame);

 private:
  TrackerOptions options_;
  Tracker tracker_;
  Counter counter_;
  double time_ = 0;
};

}  // namespace nightglass
