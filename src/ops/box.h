#pragma once

#include <cmath>

#include "base/numeric.h"
#include "nightglass/detection.h"

namespace nightglass::ops {

/// From fractions of the network's input to fractions of the image: (v - offset)·scale.
struct BoxMapping {
  float offset_x = 0;
  float offset_y = 0;
  float scale_x = 1;
  float scale_y = 1;

  NG_PORTABLE CenterBox operator()(const CenterBox& box) const {
    return {(box.x - offset_x) * scale_x, (box.y - offset_y) * scale_y, box.width * scale_x, box.height * scale_y};
  }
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

/// Whether IoU - (d²/c²)^distance_power exceeds `threshold`, with d the distance between the centres and c the diagonal
/// of the rectangle round both boxes. A power of 0 means plain IoU. `threshold` is not negative.
NG_PORTABLE bool overlaps(const CenterBox& a, const CenterBox& b, float threshold, float distance_power) {
  const float a_left = a.x - a.width / 2;
  const float a_right = a.x + a.width / 2;
  const float a_top = a.y - a.height / 2;
  const float a_bottom = a.y + a.height / 2;
  const float b_left = b.x - b.width / 2;
  const float b_right = b.x + b.width / 2;
  const float b_top = b.y - b.height / 2;
  const float b_bottom = b.y + b.height / 2;

  const float shared_width = lesser(a_right, b_right) - greater(a_left, b_left);
  const float shared_height = lesser(a_bottom, b_bottom) - greater(a_top, b_top);
  if (!(shared_width > 0 && shared_height > 0)) return false;
  const float shared = shared_width * shared_height;
  const float iou = shared / (a.width * a.height + b.width * b.height - shared);
  if (!(iou > threshold)) return false;
  if (distance_power == 0) return true;

  const float outer_width = greater(a_right, b_right) - lesser(a_left, b_left);
  const float outer_height = greater(a_bottom, b_bottom) - lesser(a_top, b_top);
  const float distance = (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y);
  return iou - powf(distance / (outer_width * outer_width + outer_height * outer_height), distance_power) > threshold;
}

}  // namespace nightglass::ops
