// The tracker and the counter on made-up scenes.

#include "nightglass/tracking.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <set>

#include "nightglass/error.h"
#include "tracking/assignment.h"

namespace nightglass {
namespace {

Detection object_at(double x, double y, float score = 0.8F, int class_id = 0) {
  return {class_id, std::to_string(class_id), score, {static_cast<float>(x - 20), static_cast<float>(y - 20), 40, 40}};
}

/// Through the points, at even steps of `time` from 0 to 1.
double along_way(const std::vector<double>& points, double time) {
  const double place = time * static_cast<double>(points.size() - 1);
  const std::size_t leg = std::min(static_cast<std::size_t>(place), points.size() - 2);
  return std::lerp(points[leg], points[leg + 1], place - static_cast<double>(leg));
}

TEST(Assignment, HasTheGainOfTheBestOfAllPairings) {
  constexpr int kSide = 5;
  std::mt19937 random(1);
  SparseAssignment assignment;
  for (int trial = 0; trial < 300; ++trial) {
    std::array<std::array<float, kSide>, kSide> gains{};
    assignment.reset(kSide);
    for (auto& row : gains) {
      std::vector<SparseAssignment::Edge> edges;
      for (int column = 0; column < kSide; ++column) {
        if (random() % 2 == 0) edges.push_back({column, row[column] = static_cast<float>(1 + random() % 20)});
      }
      assignment.add_row(edges);
    }
    float found = 0;
    std::set<int> rows;
    for (int column = 0; column < kSide; ++column) {
      if (assignment.row_of(column) == SparseAssignment::kNone) continue;
      found += gains[assignment.row_of(column)][column];
      EXPECT_TRUE(rows.insert(assignment.row_of(column)).second);
    }
    float best = 0;
    std::array<int, kSide> order{0, 1, 2, 3, 4};
    do {
      float sum = 0;
      for (int row = 0; row < kSide; ++row) sum += gains[row][order[row]];
      best = std::max(best, sum);
    } while (std::ranges::next_permutation(order).found);
    EXPECT_EQ(found, best);
  }
}

TEST(Tracker, ConfirmsByEvidenceAndUsesWeakBoxesOnlyToContinue) {
  Tracker tracker;
  const auto ids = [&](float score) {
    return tracker.update({object_at(100, 100, score), object_at(400, 100, 0.2F)}).track_ids;
  };
  EXPECT_EQ(ids(0.5F), (std::vector<TrackId>{~1, -1}));
  EXPECT_EQ(ids(0.5F), (std::vector<TrackId>{~1, -1}));
  EXPECT_EQ(ids(0.5F), (std::vector<TrackId>{1, -1}));
  for (int frame = 0; frame < 100; ++frame) EXPECT_EQ(ids(0.15F), (std::vector<TrackId>{1, -1}));
}

TEST(Tracker, FollowsTheRealTimeAndForgetsAfterTheGap) {
  Tracker tracker;
  // A row of objects moves by just their spacing in a gap of 20 frames.
  const auto ids = [&](int frame) {
    return tracker.update({object_at(5 * frame, 0, 0.9F), object_at(5 * frame + 100, 0, 0.9F)}, frame / 30.0).track_ids;
  };
  for (int frame = 0; frame <= 20; ++frame) ids(frame);
  EXPECT_EQ(ids(40), (std::vector<TrackId>{1, 2}));
  tracker.update({}, 4);
  EXPECT_EQ(ids(130), (std::vector<TrackId>{3, 4}));
  EXPECT_THROW(tracker.update({}, 1), ArgumentError);
}

TEST(Tracker, ObjectsThatPassEachOtherKeepTheirIds) {
  Tracker tracker;
  for (int frame = 0; frame < 60; ++frame) {
    std::vector<Detection> found{object_at(4 * frame, 100, 0.9F)};
    if (std::abs(frame - 30) > 4) found.push_back(object_at(240 - 4 * frame, 104, 0.9F));
    const std::vector<TrackId> ids = tracker.update(found).track_ids;
    EXPECT_EQ(ids, (ids.size() == 2 ? std::vector<TrackId>{1, 2} : std::vector<TrackId>{1}));
  }
}

TEST(Tracker, BoxesThatAreNoBoxesGetNoTrack) {
  Tracker tracker;
  const std::vector<Detection> found{{0, "", 1, {NAN, 0, 5, 5}},
                                     {0, "", 1, {0, 0, 0, 5}},
                                     {0, "", NAN, {0, 0, 5, 5}},
                                     {0, "", 1, {0, 0, INFINITY, 5}},
                                     object_at(0, 0, 1)};
  for (int frame = 0; frame < 3; ++frame)
    EXPECT_EQ(tracker.update(found).track_ids, (std::vector<TrackId>{-1, -1, -1, -1, 1}));
}

TEST(Counter, IsExactWithJitterOcclusionReversalsAndDroppedFrames) {
  const std::vector<Line> lines{{{300, 0}, {300, 700}}};
  const std::vector<Zone> zones{{{{400, 0}, {500, 0}, {500, 700}, {400, 700}}}};
  const std::vector<std::vector<double>> ways{
      {0, 600},                   // forward, and through the zone in 1 s
      {0, 300, 300, 300, 360},    // jitters on the line, and goes on
      {100, 450, 100},            // forward, into the zone for 0.86 s, and back
      {100, 260, 100},            // turns before the line
      {600, 0},                   // backward, of another class, and hidden at the line
      {250, 400, 400, 400, 450},  // jitters on the zone's border, and stays inside
      {100, 290, 290, 290, 100},  // jitters next to the line, and goes back
      {0, 600},                   // passes beyond the ends of both
  };
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const auto jitter = [&] { return static_cast<double>(random() % 13) - 6; };
    Tracker tracker;
    Counter counter(lines, zones);
    for (int frame = 0; frame <= 180; ++frame) {
      if (frame < 180 && (random() % 4 == 0 || (frame > 50 && frame < 60))) continue;
      std::vector<Detection> found;
      for (int i = 0; i < std::ssize(ways); ++i) {
        const int class_id = i == 4 || (i == 0 && frame % 10 == 9) ? 1 : 0;  // the first one's wavers
        const double x = along_way(ways[i], frame / 180.0) + jitter();
        if (i != 4 || std::abs(x - 300) > 45) found.push_back(object_at(x, 50 + 100 * i + jitter(), 0.7F, class_id));
      }
      counter.update(tracker.update(found, frame / 30.0), frame / 30.0);
    }
    const auto& crossed = counter.counts().lines[0].classes;
    const auto& entered = counter.counts().zones[0].classes;
    ASSERT_EQ(crossed.size(), 2U) << seed;
    ASSERT_EQ(entered.size(), 2U) << seed;
    using Figures = std::vector<std::int64_t>;
    EXPECT_EQ((Figures{crossed[0].forward, crossed[0].backward, crossed[1].forward, crossed[1].backward}),
              (Figures{4, 1, 0, 1}))
        << seed;
    EXPECT_EQ((Figures{entered[0].entries, entered[0].occupancy, entered[1].entries, entered[1].occupancy}),
              (Figures{3, 1, 1, 0}))
        << seed;
    EXPECT_NEAR(entered[1].seconds, 1, 0.15) << seed;
  }
}

TEST(Counter, CountsWhatHappenedBetweenFramesAndBeforeConfirmation) {
  Counter counter(std::vector<Line>{{{0, 100}, {200, 100}}},
                  std::vector<Zone>{{{{0, 80}, {200, 80}, {200, 120}, {0, 120}}}});
  counter.update({{object_at(100, 200)}, {~7}}, 0);
  EXPECT_EQ(total(counter.update({{object_at(100, 0)}, {~7}}, 1).lines[0]).forward, 0);
  const ObjectCounts& counts = counter.update({{object_at(100, 0)}, {7}}, 1.5);
  EXPECT_EQ(total(counts.lines[0]).forward, 1);
  EXPECT_EQ(total(counts.zones[0]).entries, 1);
  EXPECT_NEAR(total(counts.zones[0]).seconds, 0.2, 0.06);
}

TEST(Counter, AHiddenObjectStaysInsideUnlessItWasOnItsWayOut) {
  Counter counter({}, std::vector<Zone>{{{{0, 0}, {200, 0}, {200, 200}, {0, 200}}}});
  for (int frame = 0; frame < 30; ++frame)
    counter.update({{object_at(50, 50), object_at(45 + 5 * frame, 150)}, {1, 2}});
  const auto occupancy_at = [&](double time) { return total(counter.update({}, time).zones[0]).occupancy; };
  EXPECT_EQ(occupancy_at(1), 2);
  EXPECT_EQ(occupancy_at(1.5), 1);
  EXPECT_EQ(occupancy_at(3.5), 0);
}

TEST(Counter, RefusesShapesThatCannotCount) {
  EXPECT_THROW(validate(Line{{1, 1}, {1, 1}}), ArgumentError);
  EXPECT_THROW(validate(Line{{NAN, 1}, {1, 1}}), ArgumentError);
  EXPECT_THROW(validate(Zone{{{0, 0}, {5, 5}}}), ArgumentError);
  EXPECT_THROW(validate(Zone{{{0, 0}, {5, 5}, {9, 9}}}), ArgumentError);
  EXPECT_THROW(validate(Zone{{{0, 0}, {9, 0}, {0, 9}, {20, 9}}}), ArgumentError);
  EXPECT_NO_THROW(validate(Zone{{{0, 0}, {9, 0}, {9, 9}, {0, 0}}}));
}

}  // namespace
}  // namespace nightglass
