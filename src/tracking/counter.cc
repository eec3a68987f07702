// Counts at lines and in zones. Both have hysteresis in proportion to the box, so that jitter counts for nothing.

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "nightglass/tracking.h"
#include "tracking/common.h"

namespace nightglass {
namespace {

constexpr float kHysteresis = 0.25F;  // of the box's extent

Point between(Point from, Point to, float share) {
  return {from.x + share * (to.x - from.x), from.y + share * (to.y - from.y)};
}

float distance(Point a, Point b) {
  return std::hypot(a.x - b.x, a.y - b.y);
}

/// Where a point is abreast of: 0 at the line's start, and 1 at its end.
float share_along(const Line& line, Point point) {
  const auto& [a, b] = line;
  const float length = distance(a, b);
  return length == 0 ? 0 : ((point.x - a.x) * (b.x - a.x) + (point.y - a.y) * (b.y - a.y)) / (length * length);
}

/// Positive on the side where a forward crossing ends.
float signed_distance(const Line& line, Point point) {
  const auto& [a, b] = line;
  return ((point.x - a.x) * (b.y - a.y) - (point.y - a.y) * (b.x - a.x)) / distance(a, b);
}

/// 0 inside, by the even-odd rule.
float distance_to(const Zone& zone, Point point) {
  bool is_inside = false;
  float nearest = INFINITY;
  Point a = zone.corners.back();
  for (const Point& b : zone.corners) {
    if ((a.y > point.y) != (b.y > point.y) && point.x < between(a, b, (point.y - a.y) / (b.y - a.y)).x) {
      is_inside = !is_inside;
    }
    nearest = std::min(nearest, distance(point, between(a, b, std::clamp(share_along({a, b}, point), 0.F, 1.F))));
    a = b;
  }
  return is_inside ? 0 : nearest;
}

/// An object's way from one sighting to the next, taken as straight.
struct Move {
  Point from, to;
  double seconds;
  float width, height;

  float margin() const { return kHysteresis * std::sqrt(width * height); }
};

/// One object and one line.
class LineWatch {
 public:
  /// Returns 1 for a forward crossing, -1 for a backward one, and else 0.
  int follow(const Line& line, const Move& move) {
    const float before = signed_distance(line, move.from);
    const float now = signed_distance(line, move.to);
    if ((before > 0) != (now > 0)) {
      const float where = share_along(line, between(move.from, move.to, before / (before - now)));
      passed_between_ends_ = where >= 0 && where <= 1;
    }
    const auto& [a, b] = line;
    const float extent = (move.width * std::abs(b.y - a.y) + move.height * std::abs(b.x - a.x)) / distance(a, b);
    const int side = now > 0 ? 1 : -1;
    const bool is_clear = std::abs(now) > extent / 2;
    if (side == side_) was_clear_ |= is_clear;
    // An object that lingers on the line after a crossing goes back only by leaving it altogether.
    const float margin = side_ == 0 ? kHysteresis / 2 : (was_clear_ ? kHysteresis : 0.5F);
    if (side == side_ || std::abs(now) <= margin * extent) return 0;
    const bool counts = side_ != 0 && passed_between_ends_;
    was_clear_ = is_clear || side_ == 0;
    side_ = side;
    return counts ? side : 0;
  }

 private:
  int side_ = 0;  // 0 until it is known
  bool was_clear_ = false;
  bool passed_between_ends_ = false;
};

/// One object and one zone. It enters with its centre, and leaves when that is well outside.
struct ZoneWatch {
  bool is_inside = false;
  double seconds_at_border = 0;  // they count if it comes back
  // Not yet added to the counts
  std::int64_t entries = 0;
  double seconds = 0;

  /// In short steps, since frames may have been dropped or the object hidden while it went through.
  void follow(const Zone& zone, const Move& move) {
    constexpr float kMostSteps = 64;
    const float margin = move.margin();
    const int steps = static_cast<int>(std::clamp(std::ceil(distance(move.from, move.to) / margin), 1.F, kMostSteps));
    for (int step = 1; step <= steps; ++step) {
      const float share = static_cast<float>(step) / static_cast<float>(steps);
      const float away = distance_to(zone, between(move.from, move.to, share));
      seconds_at_border += move.seconds / steps;
      if (away == 0) {
        entries += is_inside ? 0 : 1;
        seconds += seconds_at_border;
      }
      is_inside = away == 0 || (is_inside && away <= margin);
      if (away == 0 || !is_inside) seconds_at_border = 0;
    }
  }
};

struct CountedObject {
  Point centre{};
  double last_seen = 0;
  Point velocity{};  // averaged over the last half second or so
  float margin = 0;  // of its last box, for zones
  bool is_confirmed = false;
  ClassVote vote{};
  std::string name{};  // of the vote's leader
  std::vector<LineWatch> lines{};
  std::vector<int> crossings{};  // for each line: those not yet added to the counts, forward less backward
  std::vector<ZoneWatch> zones{};
};

template <class Class>
Class& row_for(const CountedObject& object, std::vector<Class>& classes) {
  const int class_id = object.vote.leader();
  const auto place = std::ranges::lower_bound(classes, class_id, {}, &Class::class_id);
  return place != classes.end() && place->class_id == class_id ? *place
                                                               : *classes.insert(place, {class_id, object.name});
}

void require_finite(const char* what, Point point) {
  constexpr float kMost = 1e9F;
  if (std::abs(point.x) < kMost && std::abs(point.y) < kMost) return;
  fail<ArgumentError>("a {} has the point {},{}; expected pixels of the frame", what, point.x, point.y);
}

}  // namespace

void validate(const Line& line) {
  require_finite("line", line.start);
  require_finite("line", line.end);
  if (line.start != line.end) return;
  fail<ArgumentError>("a line starts and ends at {},{}; expected two different points", line.start.x, line.start.y);
}

void validate(const Zone& zone) {
  const std::vector<Point>& corners = zone.corners;
  if (corners.size() < 3) fail<ArgumentError>("a zone has {} corners; expected at least 3", corners.size());
  for (const Point& corner : corners) require_finite("zone", corner);

  const auto side = [&](std::size_t i) { return Line{corners[i], corners[(i + 1) % corners.size()]}; };
  const auto straddles = [](const Line& one, const Line& other) {
    return signed_distance(one, other.start) * signed_distance(one, other.end) < 0;
  };
  double area = 0;
  for (std::size_t i = 0; i < corners.size(); ++i) {
    const auto [a, b] = side(i);
    area += static_cast<double>(a.x) * b.y - static_cast<double>(b.x) * a.y;
    for (std::size_t j = 0; j < i; ++j) {
      if (!straddles(side(i), side(j)) || !straddles(side(j), side(i))) continue;
      fail<ArgumentError>("sides {} and {} of a zone cross; expected its corners in order, going round it", j + 1,
                          i + 1);
    }
  }
  if (area == 0) fail<ArgumentError>("a zone's corners lie on one line; expected them to enclose an area");
}

LineCount::Class total(const LineCount& count) {
  LineCount::Class all{-1, "all"};
  for (const LineCount::Class& row : count.classes) {
    all.forward += row.forward;
    all.backward += row.backward;
  }
  return all;
}

ZoneCount::Class total(const ZoneCount& count) {
  ZoneCount::Class all{-1, "all"};
  for (const ZoneCount::Class& row : count.classes) {
    all.entries += row.entries;
    all.occupancy += row.occupancy;
    all.seconds += row.seconds;
  }
  return all;
}

class Counter::State {
 public:
  State(std::span<const Line> lines, std::span<const Zone> zones, const TrackerOptions& options)
      : max_gap_(options.max_gap), clock_(options) {
    for (const Line& line : lines) validate(counts_.lines.emplace_back(LineCount{line}).line);
    for (const Zone& zone : zones) validate(counts_.zones.emplace_back(ZoneCount{zone}).zone);
  }

  const ObjectCounts& counts() const { return counts_; }

  void update(const Tracks& tracks, std::optional<double> time) {
    if (tracks.track_ids.size() != tracks.detections.size()) {
      fail<ArgumentError>("there are {} boxes and {} track ids; expected what a tracker returns",
                          tracks.detections.size(), tracks.track_ids.size());
    }
    clock_.advance(time);
    for (std::size_t i = 0; i < tracks.detections.size(); ++i) {
      if (tracks.track_ids[i] != -1 && is_trackable(tracks.detections[i]))
        follow(tracks.track_ids[i], tracks.detections[i]);
    }
    std::erase_if(objects_, [&](const auto& entry) { return clock_.now() - entry.second.last_seen > max_gap_; });
    count_occupants();
  }

 private:
  /// What an object did before its track was confirmed counts from then on.
  void follow(TrackId id, const Detection& detection) {
    const Box& box = detection.box;
    const Point centre{box.left + box.width / 2, box.top + box.height / 2};
    CountedObject& object = objects_.try_emplace(id < 0 ? ~id : id, CountedObject{centre, clock_.now()}).first->second;
    const Move move{object.centre, centre, clock_.now() - object.last_seen, box.width, box.height};
    constexpr float kAveragingSeconds = 0.5F;
    const auto mean = [&](float velocity, float step) {
      return (velocity * kAveragingSeconds + step) / (kAveragingSeconds + static_cast<float>(move.seconds));
    };
    object.velocity = {mean(object.velocity.x, centre.x - move.from.x),
                       mean(object.velocity.y, centre.y - move.from.y)};
    object.margin = move.margin();
    object.centre = centre;
    object.last_seen = clock_.now();
    object.is_confirmed |= id >= 0;
    object.vote.add(detection.class_id, detection.score);
    if (object.vote.leader() == detection.class_id) object.name = detection.name;

    object.lines.resize(counts_.lines.size());
    object.crossings.resize(counts_.lines.size());
    object.zones.resize(counts_.zones.size());
    for (std::size_t i = 0; i < object.lines.size(); ++i) {
      int& crossings = object.crossings[i];
      crossings += object.lines[i].follow(counts_.lines[i].line, move);
      if (!object.is_confirmed || crossings == 0) continue;
      LineCount::Class& row = row_for(object, counts_.lines[i].classes);
      (crossings > 0 ? row.forward : row.backward) += std::abs(crossings);
      crossings = 0;
    }
    for (std::size_t i = 0; i < object.zones.size(); ++i) {
      ZoneWatch& watch = object.zones[i];
      watch.follow(counts_.zones[i].zone, move);
      if (!object.is_confirmed || (watch.entries == 0 && watch.seconds == 0)) continue;
      ZoneCount::Class& row = row_for(object, counts_.zones[i].classes);
      row.entries += std::exchange(watch.entries, 0);
      row.seconds += std::exchange(watch.seconds, 0);
    }
  }

  /// A hidden object counts while its course keeps it inside. So one that has left the picture soon stops counting.
  void count_occupants() {
    for (std::size_t i = 0; i < counts_.zones.size(); ++i) {
      std::vector<ZoneCount::Class>& classes = counts_.zones[i].classes;
      for (ZoneCount::Class& row : classes) row.occupancy = 0;
      for (const auto& [number, object] : objects_) {
        if (!object.is_confirmed || !object.zones[i].is_inside) continue;
        const auto hidden = static_cast<float>(clock_.now() - object.last_seen);
        const Point expected{object.centre.x + hidden * object.velocity.x,
                             object.centre.y + hidden * object.velocity.y};
        if (hidden == 0 || distance_to(counts_.zones[i].zone, expected) <= object.margin)
          ++row_for(object, classes).occupancy;
      }
    }
  }

  double max_gap_;
  FrameClock clock_;
  ObjectCounts counts_;
  std::unordered_map<TrackId, CountedObject> objects_;
};

Counter::Counter(std::span<const Line> lines, std::span<const Zone> zones, const TrackerOptions& options)
    : state_(at_boundary([&] { return std::make_unique<State>(lines, zones, options); })) {}

Counter::Counter(Counter&&) noexcept = default;
Counter& Counter::operator=(Counter&&) noexcept = default;
Counter::~Counter() = default;

const ObjectCounts& Counter::update(const Tracks& tracks, std::optional<double> time) {
  at_boundary([&] { state_->update(tracks, time); });
  return state_->counts();
}

const ObjectCounts& Counter::counts() const {
  return state_->counts();
}

}  // namespace nightglass
