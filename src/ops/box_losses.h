#ifdef __cplusplus
#pragma once

#include "ops/box.h"
#include "ops/training.h"

// Overlaps of a predicted box with a true one, and the deltas that Darknet derives from them. Those are not the
// gradients of the published losses, but the rates and normalisers in every cfg file are tuned to them.
// In each pair, the prediction comes first.
namespace nightglass::ops {
#endif

#define NG_PI_SQUARED 9.8696044F

NG_PORTABLE float giou(NG_REF(BoxPair) pair) {
  const float outer = pair.across.outer * pair.down.outer;
  return outer == 0 ? iou(pair) : iou(pair) - (outer - (are_apart(pair) ? pair.areas : joined_area(pair))) / outer;
}

NG_PORTABLE float aspect_angle(NG_REF(BoxPair) pair) {
  return atanf(pair.other.width / pair.other.height) - atanf(pair.box.width / pair.box.height);
}

NG_PORTABLE float aspect_term(NG_REF(BoxPair) pair) {
  return 4 * aspect_angle(pair) * aspect_angle(pair) / NG_PI_SQUARED;
}

NG_PORTABLE float aspect_weight(NG_REF(BoxPair) pair, float overlap) {
  return aspect_term(pair) / (1 - overlap + aspect_term(pair) + 1e-6F);
}

/// A size and a true box, moved to the same centre.
NG_PORTABLE BoxPair concentric_pair(float width, float height, CenterBox truth) {
  return box_pair(center_box(0, 0, width, height), center_box(0, 0, truth.width, truth.height));
}

/// Such a pair has no distance term.
NG_PORTABLE float concentric_overlap(NG_REF(BoxPair) pair, Overlap kind) {
  if (kind == Overlap::giou) return giou(pair);
  return kind == Overlap::ciou ? iou(pair) - aspect_weight(pair, iou(pair)) * aspect_term(pair) : iou(pair);
}

/// The prediction's two edges along one axis.
NG_STRUCT(Edges) {
  float low, high;
};

/// 1 for an edge that lies inside the truth's, else 0.
NG_PORTABLE Edges edges_inside(Extents axis) {
  const Edges flags = {axis.low > axis.other_low ? 1.F : 0.F, axis.high < axis.other_high ? 1.F : 0.F};
  return flags;
}

NG_PORTABLE Edges edges_outside(Extents axis) {
  const Edges flags = {axis.low < axis.other_low ? 1.F : 0.F, axis.high > axis.other_high ? 1.F : 0.F};
  return flags;
}

/// `along` is the axis along which the edge runs. `outwards` is -1 for a low edge and 1 for a high one.
NG_PORTABLE float edge_delta(NG_REF(BoxPair) pair, Overlap kind, Extents along, float edge_length, float outwards,
                             float inside, float outside) {
  const float joined = joined_area(pair);
  const float shared_slope = outwards * along.shared * inside;
  const float joined_slope = outwards * edge_length - shared_slope;
  const float iou_slope =
      joined > 0 ? (joined * shared_slope - shared_area(pair) * joined_slope) / (joined * joined) : 0;
  if (kind != Overlap::giou) return iou_slope;
  const float outer = pair.across.outer * pair.down.outer;
  const float outer_slope = (outer * joined_slope - joined * outwards * along.outer * outside) / (outer * outer);
  return are_apart(pair) ? outer_slope : iou_slope + outer_slope;
}

NG_PORTABLE Edges edge_deltas(NG_REF(BoxPair) pair, Overlap kind, Extents axis, Extents along, float edge_length) {
  const Edges inside = edges_inside(axis);
  const Edges outside = edges_outside(axis);
  const Edges deltas = {edge_delta(pair, kind, along, edge_length, -1, inside.low, outside.low),
                        edge_delta(pair, kind, along, edge_length, 1, inside.high, outside.high)};
  return deltas;
}

/// The delta of each of the predicted box's four numbers.
NG_PORTABLE CenterBox box_delta(NG_REF(BoxPair) pair, Overlap kind) {
  const Edges sideways = edge_deltas(pair, kind, pair.across, pair.down, pair.box.height);
  const Edges upright = edge_deltas(pair, kind, pair.down, pair.across, pair.box.width);
  CenterBox result = {sideways.low + sideways.high, upright.low + upright.high, sideways.high - sideways.low,
                      upright.high - upright.low};
  if (kind == Overlap::iou || kind == Overlap::giou) return result;

  if (are_apart(pair)) result = center_box(0, 0, 0, 0);
  const float dx = pair.other.x - pair.box.x;
  const float dy = pair.other.y - pair.box.y;
  const float diagonal = squared_diagonal(pair);
  const float pull = (dx * dx + dy * dy) / (diagonal * diagonal);
  const Edges across = edges_outside(pair.across);
  const Edges down = edges_outside(pair.down);
  result.x += 2 * dx / diagonal - 2 * pair.across.outer * (across.high - across.low) * pull;
  result.y += 2 * dy / diagonal - 2 * pair.down.outer * (down.high - down.low) * pull;
  result.width += pair.across.outer * (across.high + across.low) * pull;
  result.height += pair.down.outer * (down.high + down.low) * pull;
  if (kind == Overlap::ciou) {
    const float turn =
        aspect_weight(pair, shared_area(pair) / joined_area(pair)) * 8 * aspect_angle(pair) / NG_PI_SQUARED;
    result.width += turn * pair.box.height;
    result.height -= turn * pair.box.width;
  }
  return result;
}

#ifdef __cplusplus
}  // namespace nightglass::ops
#endif
