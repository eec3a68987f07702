#ifdef __cplusplus
#pragma once

#include "nightglass/detection.h"
#include "ops/portable.h"

// Boxes and their IoU, for NMS, the losses and anchors. Only mAP has an IoU elsewhere: eval/average_precision.cc works
// in double precision, to match COCO's own tool to the bit.
namespace nightglass::ops {

/// From fractions of the network's input to fractions of the image: (v - offset)·scale.
struct BoxMapping {
  float offset_x = 0;
  float offset_y = 0;
  float scale_x = 1;
  float scale_y = 1;
};

/// One class in one box, as detection hands it from a device to the host.
struct Hit {
  CenterBox box;
  float score = 0;
  int class_id = 0;
  int slot = 0;  ///< Counted over all heads in decoding order. It settles ties.
};

/// The order of suppression and of results, the same on every device.
NG_PORTABLE bool ranks_before(const Hit& a, const Hit& b) {
  if (a.score != b.score) return a.score > b.score;
  return a.class_id != b.class_id ? a.class_id < b.class_id : a.slot < b.slot;
}
#endif

NG_PORTABLE CenterBox center_box(float x, float y, float width, float height) {
  const CenterBox box = {x, y, width, height};
  return box;
}

/// Two boxes along one axis.
NG_STRUCT(Extents) {
  float low, high;
  float other_low, other_high;
  float shared;  ///< Negative for a gap.
  float outer;
};

NG_PORTABLE Extents extents(float centre, float size, float other_centre, float other_size) {
  Extents e = {centre - size / 2, centre + size / 2, other_centre - other_size / 2, other_centre + other_size / 2};
  e.shared = lesser(e.high, e.other_high) - greater(e.low, e.other_low);
  e.outer = greater(e.high, e.other_high) - lesser(e.low, e.other_low);
  return e;
}

NG_STRUCT(BoxPair) {
  CenterBox box, other;
  Extents across, down;
  float areas;
};

NG_PORTABLE BoxPair box_pair(CenterBox a, CenterBox b) {
  const BoxPair pair = {a, b, extents(a.x, a.width, b.x, b.width), extents(a.y, a.height, b.y, b.height),
                        a.width * a.height + b.width * b.height};
  return pair;
}

NG_PORTABLE bool are_apart(NG_REF(BoxPair) pair) {
  return !(pair.across.shared > 0 && pair.down.shared > 0);
}

/// Not clamped at zero for boxes that are apart.
NG_PORTABLE float shared_area(NG_REF(BoxPair) pair) {
  return pair.across.shared * pair.down.shared;
}

NG_PORTABLE float joined_area(NG_REF(BoxPair) pair) {
  return pair.areas - shared_area(pair);
}

NG_PORTABLE float iou(NG_REF(BoxPair) pair) {
  return are_apart(pair) ? 0 : shared_area(pair) / joined_area(pair);
}

/// The square of the diagonal of the rectangle round both boxes.
NG_PORTABLE float squared_diagonal(NG_REF(BoxPair) pair) {
  return pair.across.outer * pair.across.outer + pair.down.outer * pair.down.outer;
}

/// Whether IoU - (d²/c²)^distance_power exceeds `threshold`, with d the distance between the centres and c the diagonal
/// of the rectangle round both boxes. A power of 0 means IoU alone. `threshold` is not negative.
NG_PORTABLE bool overlaps(NG_REF(CenterBox) a, NG_REF(CenterBox) b, float threshold, float distance_power) {
  const BoxPair pair = box_pair(a, b);
  // Most pairs are apart, so one test for both axes makes a branch that is easy to predict.
  if (!(lesser(pair.across.shared, pair.down.shared) > 0) || !(iou(pair) > threshold)) return false;
  if (distance_power == 0) return true;
  const float squared_distance = (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y);
  return iou(pair) - powf(squared_distance / squared_diagonal(pair), distance_power) > threshold;
}

// Combined NMS has an IoU of its own, because it must match TensorFlow's to the bit. That one starts from corners, and
// going through a centre and a size would round differently.

/// A box with its corners in order.
NG_STRUCT(Corners) {
  float top, left, bottom, right;
  float area;
};

/// A box with no area, or with a coordinate that is not finite, becomes a point, which overlaps nothing.
NG_PORTABLE Corners ordered_corners(const float* box) {
  const Corners point = {0};
  Corners corners = {lesser(box[0], box[2]), lesser(box[1], box[3]), greater(box[0], box[2]), greater(box[1], box[3])};
  corners.area = (corners.bottom - corners.top) * (corners.right - corners.left);
  const bool finite = is_finite(box[0]) && is_finite(box[1]) && is_finite(box[2]) && is_finite(box[3]);
  return finite && corners.area > 0 ? corners : point;
}

/// Whether the IoU exceeds `threshold`, which is not negative.
NG_PORTABLE bool suppresses(NG_REF(Corners) a, NG_REF(Corners) b, float threshold) {
  const float height = lesser(a.bottom, b.bottom) - greater(a.top, b.top);
  const float width = lesser(a.right, b.right) - greater(a.left, b.left);
  if (!(lesser(height, width) > 0)) return false;
  const float shared = height * width;
  return shared / ((a.area + b.area) - shared) > threshold;
}

#ifdef __cplusplus
}  // namespace nightglass::ops
#endif
