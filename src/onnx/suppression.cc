// ONNX's NonMaxSuppression knows only plain IoU, and most published cfg files ask for a distance term. So this is the
// greedy loop itself: keep each image's best candidate, strike out those that it beats, and go on until none is left.
//
// Only better boxes decide a box's fate, so the limits on candidates and rounds cut `detect`'s list short and never
// change it.

#include "onnx/suppression.h"

#include <algorithm>
#include <numeric>

#include "ops/head.h"

namespace nightglass::onnx {
namespace {

/// From each image's row of `values`, the elements that its row of `indices` names.
Value pick(const Value& values, const Value& indices) {
  return values.apply("GatherElements", {indices}, {{"axis", 1}});
}

/// Boxes along one axis.
struct Extent {
  Value centre;
  Value size;

  Value low() const { return centre - size * 0.5F; }
  Value high() const { return centre + size * 0.5F; }
};

/// Each is batch x candidates.
struct Candidates {
  Extent across;
  Extent down;
  Value class_ids;

  template <class Change>
  Candidates map(const Change& change) const {
    return {{change(across.centre), change(across.size)}, {change(down.centre), change(down.size)}, change(class_ids)};
  }

  Candidates at(const Value& indices) const {
    return map([&](const Value& values) { return pick(values, indices); });
  }
};

/// Two boxes along one axis.
struct Meeting {
  Value a_low, a_high, b_low, b_high;

  Meeting(const Extent& a, const Extent& b) : a_low(a.low()), a_high(a.high()), b_low(b.low()), b_high(b.high()) {}

  Value shared() const { return (a_high.apply("Min", {b_high}) - a_low.apply("Max", {b_low})).apply("Relu"); }
  Value outer() const { return a_high.apply("Max", {b_high}) - a_low.apply("Min", {b_low}); }
};

Value squared_length(const Value& x, const Value& y) {
  return x * x + y * y;
}

/// As ops::overlaps.
Value overlaps(const Candidates& a, const Candidates& b, const Suppression& how) {
  const Meeting across(a.across, b.across);
  const Meeting down(a.down, b.down);
  const Value shared = across.shared() * down.shared();
  const Value iou = shared / (a.across.size * a.down.size + b.across.size * b.down.size - shared);
  if (how.distance_power == 0) return iou > how.overlap;
  const Value distance = squared_length(a.across.centre - b.across.centre, a.down.centre - b.down.centre) /
                         squared_length(across.outer(), down.outer());
  return iou - distance.apply("Pow", {iou.graph->scalar(how.distance_power)}) > how.overlap;
}

Value any_left(const Value& scores) {
  return scores.apply("ReduceMax", {}, {{"keepdims", 0}}) > 0;
}

/// `scores` with 0 for the losers.
Value suppress(const Candidates& outer_candidates, const Value& scores, std::int64_t count, const Suppression& how) {
  Builder body("nms/round");
  body.input({"nms/round/number", {}, Type::int64});
  body.input({"nms/round/go", {}, Type::boolean});
  const Value open = body.input({"nms/round/open", {kAnyBatch, count}});
  const Value kept = body.input({"nms/round/kept", {kAnyBatch, count}});
  const Candidates all = outer_candidates.map([&](const Value& values) { return body.borrow(values); });

  Integers places(count);
  std::iota(places.begin(), places.end(), 0);
  const Value place = open.apply("ArgMax", {}, {{"axis", 1}});
  const Value is_best = place.apply("Equal", {body.integers(places, {1, count})});
  const Candidates best = all.at(place);
  const Value beaten = overlaps(best, all, how) & best.class_ids.apply("Equal", {all.class_ids});
  const Value still_open = is_best.apply("Or", {beaten}).apply("Where", {body.scalar(0), open});

  body.output({"nms/round/go_on", {}, Type::boolean}, any_left(still_open));
  body.output({"nms/round/still_open", {kAnyBatch, count}}, still_open);
  body.output({"nms/round/now_kept", {kAnyBatch, count}}, kept + only_where(is_best, open));
  return scores.graph->loop(how.max_detections, any_left(scores), {scores, scores * 0}, body)[1];
}

}  // namespace

Value scores_above(const ops::Head& head, const Slots& slots, float threshold) {
  if (head.tree) return only_where(slots.objectness > threshold, slots.scores);
  Value passes = slots.scores > threshold;
  if (ops::is_yolo(head)) passes = passes & (slots.objectness > threshold);
  return only_where(passes, slots.scores);
}

void output_detections(const Slots& slots, int classes, const Suppression& how) {
  Builder& graph = *slots.scores.graph;
  // By class and then by slot, which is how ops::ranks_before settles ties.
  const std::int64_t total = slots.count * classes;
  const std::int64_t count = std::min<std::int64_t>(total, kMostCandidates);
  const auto [scores, flat] = graph.top(slots.scores.transpose({0, 2, 1}).reshape({total}), count);
  const Value slot_count = graph.integers({slots.count});
  const Value class_ids = flat / slot_count;
  const Value slot_ids = flat - class_ids * slot_count;
  const auto column = [&](const Value& pairs, int i) {
    return pick(pairs.slice(2, i, i + 1).reshape({slots.count}), slot_ids);
  };
  const Candidates candidates{{column(slots.centres, 0), column(slots.sizes, 0)},
                              {column(slots.centres, 1), column(slots.sizes, 1)},
                              class_ids.cast(Type::int32)};

  const std::int64_t rows = std::min<std::int64_t>(count, how.max_detections);
  const auto [best_scores, places] =
      graph.top(how.overlap > 0 ? suppress(candidates, scores, count, how) : scores, rows);
  const Value found = best_scores > 0;
  const Value ones = found.cast(Type::int32);
  const Candidates best = candidates.at(places);
  std::vector<Value> sides{best.across.low(), best.down.low(), best.across.size, best.down.size};
  for (Value& side : sides) side = only_where(found, side).reshape({rows, 1});

  graph.output({"boxes", {kAnyBatch, rows, 4}}, concat(2, sides));
  graph.output({"scores", {kAnyBatch, rows}}, best_scores);
  graph.output({"class_ids", {kAnyBatch, rows}, Type::int32}, best.class_ids * ones);
  graph.output({"counts", {kAnyBatch}, Type::int32}, ones.sum_along(1).reshape({}));
}

}  // namespace nightglass::onnx
