#ifdef __cplusplus
#pragma once

#include "ops/box_losses.h"
#include "ops/head.h"

// The losses of one image, in three phases: `begin_slot` for every slot, in any order; `apply_truths` for each of any
// number of parts, in any order; and `finish_slot` for every slot. The last two add to the image's LossSums.
namespace nightglass::ops {
// NOLINTBEGIN(modernize-*): what follows is also C
#endif

/// One of `count` shares of an image's truths. Those of one cell stay together, since their order matters.
NG_STRUCT(Part) {
  int index, count;
};

NG_STRUCT(Truths) {
  NG_GLOBAL const float* rows;
  int count;
};

NG_PORTABLE Truths truths_of(NG_ANY(Operands) in, int most_truths, int limit) {
  NG_GLOBAL const float* stored = in.parameters[2] + in.input.image * (1 + (Index)5 * most_truths);
  const Truths truths = {stored + 1, lesser((int)stored[0], limit)};
  return truths;
}

NG_PORTABLE int truth_class(Truths truths, int i) {
  return (int)truths.rows[(Index)5 * i];
}

NG_PORTABLE CenterBox truth_box(Truths truths, int i) {
  NG_GLOBAL const float* row = truths.rows + (Index)5 * i;
  return center_box(row[1], row[2], row[3], row[4]);
}

/// Where the image's LossSums go.
NG_PORTABLE NG_GLOBAL float* stored_sums(NG_ANY(Operands) in) {
  return in.parameters[3] + (Index)in.input.image * LossSums::kCount;
}

// In the functions that have `op` and `in`: a slot, and the delta of a field of `slot`.
#define NG_SLOT(index) slot_at(op.head, in.parameters[0], in.input, index, &in.memo)
#define NG_DELTA(field)                                                                                                \
  in.delta[(((Index)slot.anchor * slot_fields(slot.head) + (field)) * slot.grid.height + slot.row) * slot.grid.width + \
           slot.column]

NG_PORTABLE void clear_deltas(NG_ANY(Operands) in, NG_ANY(Slot) slot) {
  for (int field = 0; field < slot_fields(slot.head); ++field) NG_DELTA(field) = 0;
}

NG_PORTABLE float squared_deltas(NG_ANY(Operands) in, NG_ANY(Slot) slot, int first_field) {
  float sum = 0;
  for (int field = first_field; field < slot_fields(slot.head); ++field) sum += NG_DELTA(field) * NG_DELTA(field);
  return sum;
}

NG_STRUCT(Match) {
  float overlap;
  int truth;
};

NG_PORTABLE Match best_match(Truths truths, CenterBox predicted) {
  Match best = {0, 0};
  for (int i = 0; i < truths.count; ++i) {
    const Match match = {iou(box_pair(predicted, truth_box(truths, i))), i};
    if (match.overlap > best.overlap) best = match;
  }
  return best;
}

/// The cell that holds a box's centre.
NG_PORTABLE int cell_of(NG_REF(Shape) grid, CenterBox box) {
  const int row = (int)(clamped(box.y, 0.F, 1.F) * (float)grid.height);
  const int column = (int)(clamped(box.x, 0.F, 1.F) * (float)grid.width);
  return lesser(row, grid.height - 1) * grid.width + lesser(column, grid.width - 1);
}

/// The part's first truth from `truth` on.
NG_PORTABLE int next_truth(Truths truths, NG_REF(Shape) grid, Part part, int truth) {
  while (truth < truths.count && cell_of(grid, truth_box(truths, truth)) % part.count != part.index) ++truth;
  return truth;
}

/// A box's centre from the corner of the slot's cell, in cells; and its size in units of the slot's anchor, which is
/// measured in `unit`s of the image.
NG_PORTABLE CenterBox as_seen_from(NG_ANY(Slot) slot, CenterBox box, Size unit) {
  return center_box(box.x * (float)slot.grid.width - (float)slot.column,
                    box.y * (float)slot.grid.height - (float)slot.row,
                    box.width * (float)unit.width / anchor_size(slot, 0, 1),
                    box.height * (float)unit.height / anchor_size(slot, 1, 1));
}

NG_PORTABLE float focal_weight(float probability) {
  const float p = probability + 1e-15F;
  return -0.5F * (1 - p) * (2 * p * logf(p) + p - 1);
}

// [yolo]

NG_PORTABLE float class_multiplier(NG_REF(YoloLoss) op, NG_ANY(Operands) in, int k) {
  return in.parameters[0][3 * op.head.anchors + 2 * op.all_anchors + k];
}

NG_PORTABLE void yolo_pull_classes(NG_REF(YoloLoss) op, NG_ANY(Operands) in, NG_ANY(Slot) slot, int true_class) {
  const float smoothing = op.label_smoothing;
  if (NG_DELTA(5 + true_class) != 0) {
    NG_DELTA(5 + true_class) =
        class_multiplier(op, in, true_class) * (1 - smoothing / 2 - class_field(slot, true_class));
    return;
  }
  const float weight = op.focal ? focal_weight(class_field(slot, true_class)) : 1;
  for (int k = 0; k < op.head.classes; ++k) {
    const float target = k == true_class ? 1 : 0;
    NG_DELTA(5 + k) = weight * ((op.focal ? target : target * (1 - smoothing) + smoothing / 2) - class_field(slot, k));
  }
  if (!op.focal) NG_DELTA(5 + true_class) *= class_multiplier(op, in, true_class) * op.class_weight;
}

NG_PORTABLE float encoded_size(NG_REF(Head) head, float size) {
  return head.new_coords ? sqrtf(size / 4) : logf(size);
}

NG_PORTABLE float limited_pull(NG_REF(YoloLoss) op, float pull) {
  if (op.mse) return pull;
  return is_finite(pull) ? clamped(pull, -op.max_delta, op.max_delta) : 0;
}

NG_PORTABLE BoxPair yolo_pull_box(NG_REF(YoloLoss) op, NG_ANY(Operands) in, NG_ANY(Slot) slot, CenterBox wanted,
                                  int true_class) {
  const BoxPair pair = box_pair(slot_box(slot), wanted);
  float weight = op.box_weight * class_multiplier(op, in, true_class);
  CenterBox pull;
  if (op.mse) {
    const CenterBox target = as_seen_from(slot, wanted, op.head.network);
    weight *= 2 - wanted.width * wanted.height;
    pull = center_box(target.x - slot_field(slot, 0), target.y - slot_field(slot, 1),
                      encoded_size(op.head, target.width) - slot_field(slot, 2),
                      encoded_size(op.head, target.height) - slot_field(slot, 3));
  } else {
    pull = box_delta(pair, op.box_loss);
    pull.width *= op.head.new_coords ? 1 : expf(slot_field(slot, 2));
    pull.height *= op.head.new_coords ? 1 : expf(slot_field(slot, 3));
  }
  NG_DELTA(0) += limited_pull(op, pull.x * weight);
  NG_DELTA(1) += limited_pull(op, pull.y * weight);
  NG_DELTA(2) += limited_pull(op, pull.width * weight);
  NG_DELTA(3) += limited_pull(op, pull.height * weight);
  return pair;
}

NG_PORTABLE bool believes_in_a_class(NG_ANY(Slot) slot) {
  for (int k = 0; k < slot.head.classes; ++k) {
    if (class_field(slot, k) > 0.25F) return true;
  }
  return false;
}

NG_PORTABLE void NG_OVERLOAD(yolo, begin_slot)(NG_REF(YoloLoss) op, NG_ANY(Operands) in, int index) {
  NG_ANY(Slot) slot = NG_SLOT(index);
  clear_deltas(in, slot);
  const Truths truths = truths_of(in, op.most_truths, op.truth_limit);
  const Match best = best_match(truths, slot_box(slot));
  float target = 0;
  if (best.overlap > op.ignore_threshold && believes_in_a_class(slot)) {
    target = op.smooth_objectness ? best.overlap : slot_field(slot, 4);
  }
  if (best.overlap > op.truth_threshold) {
    const int k = truth_class(truths, best.truth);
    target = op.smooth_objectness ? best.overlap * best.overlap : 1;
    yolo_pull_classes(op, in, slot, k);
    if (op.smooth_objectness) NG_DELTA(5 + k) = class_multiplier(op, in, k) * (target - class_field(slot, k));
    yolo_pull_box(op, in, slot, truth_box(truths, best.truth), k);
  }
  NG_DELTA(4) = op.object_weight * (target - slot_field(slot, 4));
}

/// `anchor` counts those of all heads, here and in the next function.
NG_PORTABLE BoxPair yolo_fit(NG_REF(YoloLoss) op, NG_ANY(Operands) in, int anchor, CenterBox wanted) {
  NG_GLOBAL const float* size = in.parameters[0] + (3 * op.head.anchors + 2 * anchor);
  return concentric_pair(size[0] / (float)op.head.network.width, size[1] / (float)op.head.network.height, wanted);
}

/// Does nothing if the anchor is another head's.
NG_PORTABLE void yolo_assign(NG_REF(YoloLoss) op, NG_ANY(Operands) in, int anchor, CenterBox wanted, int k,
                             float* sums) {
  int own = 0;
  while (own < op.head.anchors && (int)in.parameters[0][2 * op.head.anchors + own] != anchor) ++own;
  if (own == op.head.anchors) return;
  NG_ANY(Slot) slot = NG_SLOT(cell_of(shape_of(in.input), wanted) * op.head.anchors + own);
  const bool pulled = NG_DELTA(0) != 0 || NG_DELTA(1) != 0 || NG_DELTA(2) != 0 || NG_DELTA(3) != 0;
  const BoxPair pair = yolo_pull_box(op, in, slot, wanted, k);
  sums[LossSums::assigned] += 1;
  sums[LossSums::iou_losses] += 1 - (op.box_loss == Overlap::giou ? giou(pair) : iou(pair));
  sums[LossSums::ious] += iou(pair);
  sums[LossSums::rewritten] += pulled ? 1 : 0;
  if (!op.smooth_objectness || NG_DELTA(4) == 0) {
    NG_DELTA(4) = class_multiplier(op, in, k) * op.object_weight * (1 - slot_field(slot, 4));
  }
  yolo_pull_classes(op, in, slot, k);
}

NG_PORTABLE void NG_OVERLOAD(yolo, apply_truths)(NG_REF(YoloLoss) op, NG_ANY(Operands) in, Part part, float* sums) {
  const Truths truths = truths_of(in, op.most_truths, op.truth_limit);
  const Shape grid = shape_of(in.input);
  for (int i = next_truth(truths, grid, part, 0); i < truths.count; i = next_truth(truths, grid, part, i + 1)) {
    const CenterBox wanted = truth_box(truths, i);
    int best = 0;
    for (int anchor = 1; anchor < op.all_anchors; ++anchor) {
      if (iou(yolo_fit(op, in, anchor, wanted)) > iou(yolo_fit(op, in, best, wanted))) best = anchor;
    }
    for (int anchor = 0; anchor < op.all_anchors; ++anchor) {
      const bool fits_well = op.anchor_threshold < 1 && concentric_overlap(yolo_fit(op, in, anchor, wanted),
                                                                           op.anchor_measure) > op.anchor_threshold;
      if (anchor == best || fits_well) yolo_assign(op, in, anchor, wanted, truth_class(truths, i), sums);
    }
  }
}

NG_PORTABLE void NG_OVERLOAD(yolo, finish_slot)(NG_REF(YoloLoss) op, NG_ANY(Operands) in, int index, float* sums) {
  NG_ANY(Slot) slot = NG_SLOT(index);
  int classes = 0;
  for (int k = 0; op.anchor_threshold < 1 && k < op.head.classes; ++k) classes += NG_DELTA(5 + k) > 0 ? 1 : 0;
  for (int field = 0; field < 4 && classes > 0 && NG_DELTA(4) != 0; ++field) NG_DELTA(field) /= (float)classes;
  const float class_squares = op.object_weight * squared_deltas(in, slot, 4);
  const float squares = squared_deltas(in, slot, 0);
  sums[LossSums::cost] += op.iou_cost ? class_squares : squares;
  sums[LossSums::squares] += squares;
  sums[LossSums::class_squares] += class_squares;
  for (int field = 0; op.delta_weight != 1 && field < slot_fields(op.head); ++field) NG_DELTA(field) *= op.delta_weight;
}

// [region]

NG_PORTABLE float through_logistic(float target, float output) {
  return (target - output) * output * (1 - output);
}

NG_PORTABLE void region_pull_box(NG_ANY(Operands) in, NG_ANY(Slot) slot, CenterBox target, float weight) {
  NG_DELTA(0) = weight * through_logistic(target.x, logistic(slot_field(slot, 0)));
  NG_DELTA(1) = weight * through_logistic(target.y, logistic(slot_field(slot, 1)));
  NG_DELTA(2) = weight * (logf(target.width) - slot_field(slot, 2));
  NG_DELTA(3) = weight * (logf(target.height) - slot_field(slot, 3));
}

NG_PORTABLE void NG_OVERLOAD(region, begin_slot)(NG_REF(RegionLoss) op, NG_ANY(Operands) in, int index) {
  NG_ANY(Slot) slot = NG_SLOT(index);
  clear_deltas(in, slot);
  const Match best = best_match(truths_of(in, op.most_truths, op.truth_limit), slot_box(slot));
  const bool ignored = best.overlap > op.ignore_threshold;
  if (!ignored) NG_DELTA(4) = op.no_object_weight * through_logistic(0, slot_field(slot, 4));
  const Controls controls = {0, 0, in.parameters[1][2]};
  if (controls.region_warm_up != 0) region_pull_box(in, slot, center_box(0.5F, 0.5F, 1, 1), 0.01F);
}

NG_PORTABLE float region_fit(NG_REF(RegionLoss) op, NG_ANY(Slot) slot, CenterBox wanted) {
  const CenterBox box =
      op.match_anchors ? center_box(0, 0, anchor_size(slot, 0, slot.grid.width), anchor_size(slot, 1, slot.grid.height))
                       : slot_box(slot);
  return iou(concentric_pair(box.width, box.height, wanted));
}

NG_PORTABLE void NG_OVERLOAD(region, apply_truths)(NG_REF(RegionLoss) op, NG_ANY(Operands) in, Part part, float* sums) {
  const Truths truths = truths_of(in, op.most_truths, op.truth_limit);
  const Shape grid = shape_of(in.input);
  for (int i = next_truth(truths, grid, part, 0); i < truths.count; i = next_truth(truths, grid, part, i + 1)) {
    const CenterBox wanted = truth_box(truths, i);
    const int first = cell_of(grid, wanted) * op.head.anchors;
    int best = first;
    for (int other = first + 1; other < first + op.head.anchors; ++other) {
      if (region_fit(op, NG_SLOT(other), wanted) > region_fit(op, NG_SLOT(best), wanted)) best = other;
    }
    NG_ANY(Slot) slot = NG_SLOT(best);
    region_pull_box(in, slot, as_seen_from(slot, wanted, slot.grid), op.box_weight);

    const float overlap = iou(box_pair(slot_box(slot), wanted));
    NG_DELTA(4) = op.object_weight * through_logistic(op.rescore ? overlap : 1, slot_field(slot, 4));
    const int true_class = truth_class(truths, i);
    const float weight = op.class_weight * (op.focal ? focal_weight(class_field(slot, true_class)) : 1);
    for (int k = 0; k < op.head.classes; ++k) {
      NG_DELTA(5 + k) = weight * ((k == true_class ? 1.F : 0.F) - class_field(slot, k));
    }
    sums[LossSums::assigned] += 1;
    sums[LossSums::ious] += overlap;
    sums[LossSums::recalled] += overlap > 0.5F ? 1 : 0;
    sums[LossSums::class_scores] += class_field(slot, true_class);
    sums[LossSums::objectness] += slot_field(slot, 4);
  }
}

NG_PORTABLE void NG_OVERLOAD(region, finish_slot)(NG_REF(RegionLoss) op, NG_ANY(Operands) in, int index, float* sums) {
  NG_ANY(Slot) slot = NG_SLOT(index);
  sums[LossSums::cost] += squared_deltas(in, slot, 0);
  sums[LossSums::any_objectness] += slot_field(slot, 4);
}

/// A classifier has only this phase, and its slots are its classes.
NG_PORTABLE void NG_OVERLOAD(class, finish_slot)(NG_REF(ClassLoss) op, NG_ANY(Operands) in, int k, float* sums) {
  const int classes = (int)elements(shape_of(in.input));
  const float others = op.label_smoothing / (float)greater(classes - 1, 1);
  const float truth = k == truth_class(truths_of(in, op.most_truths, 1), 0) ? 1 - op.label_smoothing : others;
  const float output = at_flat(in.input, k);
  in.delta[k] = op.scale * (truth - output);
  // A probability that has rounded to zero is a large loss, and no sign of divergence.
  const float entropy = truth > 0 ? -logf(greater(output, FLT_MIN)) : 0;
  sums[LossSums::cost] += op.cross_entropy ? entropy : (truth - output) * (truth - output);
}

#ifdef __cplusplus
// NOLINTEND(modernize-*)
NG_PORTABLE void begin_slot(const ClassLoss& /*op*/, const auto& /*in*/, int /*index*/) {}
NG_PORTABLE void apply_truths(const ClassLoss& /*op*/, const auto& /*in*/, Part /*part*/, float* /*sums*/) {}

template <class Op>
NG_PORTABLE int loss_slots(const Op& op, const Shape& input) {
  if constexpr (std::is_same_v<Op, ClassLoss>) {
    return static_cast<int>(elements(input));
  } else {
    return slot_count(op.head, input);
  }
}

}  // namespace nightglass::ops
#endif
