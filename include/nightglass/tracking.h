#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nightglass/detection.h"
#include "nightglass/export.h"
#include "nightglass/image.h"

// Following objects from frame to frame, and counting them. Neither needs pixels, so the boxes may be any detector's.
namespace nightglass {

/// An object's number, from 1. While its track is unconfirmed the id is `~number`, and -1 stands for no track.
using TrackId = std::int64_t;

struct TrackerOptions {
  double frame_rate = 30;   ///< Gives the time of an update that has none.
  float threshold = 0.25F;  ///< A box that scores no more than this can continue a track, but starts none.
  double max_gap = 2;       ///< Seconds for which an object that is not seen keeps its id.
};

/// An entry for each box of a frame, in their order.
struct Tracks {
  std::vector<Detection> detections{};  ///< The boxes of tracks are smoothed.
  std::vector<TrackId> track_ids{};
};

/// An online tracker for one video. One thread uses it at a time.
class NIGHTGLASS_API Tracker {
 public:
  explicit Tracker(const TrackerOptions& options = {});
  Tracker(Tracker&&) noexcept;
  Tracker& operator=(Tracker&&) noexcept;
  ~Tracker();

  /// Call it for each frame, also one without boxes. `time` is in seconds, and must not go back.
  Tracks update(std::vector<Detection> detections, std::optional<double> time = {});

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// In pixels of the frame.
struct Point {
  float x = 0;
  float y = 0;

  bool operator==(const Point&) const = default;
};

/// Someone who walks from `start` to `end` on the picture sees a forward crossing go from right to left. So forward is
/// rightwards for a line drawn from the top down, and upwards for one drawn from left to right.
struct Line {
  Point start{};
  Point end{};
};

/// A polygon.
struct Zone {
  std::vector<Point> corners{};
};

/// These throw ArgumentError for a line without length, a zone without area, or a coordinate that is not finite.
NIGHTGLASS_API void validate(const Line& line);
NIGHTGLASS_API void validate(const Zone& zone);

struct LineCount {
  struct Class {
    int class_id = 0;
    std::string name{};
    std::int64_t forward = 0;
    std::int64_t backward = 0;
  };

  Line line{};
  std::vector<Class> classes{};  ///< Those that have crossed, by number.
};

struct ZoneCount {
  struct Class {
    int class_id = 0;
    std::string name{};
    std::int64_t entries = 0;    ///< An object that is first seen inside has entered too.
    std::int64_t occupancy = 0;  ///< Inside now. One that is hidden counts while its course keeps it there.
    double seconds = 0;          ///< Spent inside, by all together.
  };

  Zone zone{};
  std::vector<Class> classes{};  ///< Those that have entered, by number.
};

/// The sums over all classes.
NIGHTGLASS_API LineCount::Class total(const LineCount& count);
NIGHTGLASS_API ZoneCount::Class total(const ZoneCount& count);

/// Since the first frame.
struct ObjectCounts {
  std::vector<LineCount> lines{};
  std::vector<ZoneCount> zones{};

  bool empty() const { return lines.empty() && zones.empty(); }
};

/// Counts the objects of one video by the centres of their boxes. One thread uses it at a time.
class NIGHTGLASS_API Counter {
 public:
  /// `options` are those of the tracker.
  Counter(std::span<const Line> lines, std::span<const Zone> zones, const TrackerOptions& options = {});
  Counter(Counter&&) noexcept;
  Counter& operator=(Counter&&) noexcept;
  ~Counter();

  /// As `Tracker::update`, with what that returned.
  const ObjectCounts& update(const Tracks& tracks, std::optional<double> time = {});
  const ObjectCounts& counts() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// As the `draw` of image.h, with the counts, and with each track's number and colour. `track_ids` may be empty.
NIGHTGLASS_API Image draw(const ImageView& image, std::span<const Detection> detections,
                          std::span<const TrackId> track_ids, const ObjectCounts& counts = {});

}  // namespace nightglass
