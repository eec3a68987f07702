// ops/losses.h, in its order.

const global float* truths_of(Operands in, int most_truths) {
  return in.parameters[2] + in.input.image * (1 + 5 * most_truths);
}

typedef struct {
  float4 box;
  int class_id;
} Truth;

Truth truth_at(const global float* truths, int i) {
  const Truth truth = {vload4(0, truths + 2 + 5 * i), truths[1 + 5 * i]};
  return truth;
}

/// An item's share of ops::LossSums, in two whole vectors.
#define ZERO_SUMS(name) float name[16] = {0}

/// The work-group's first item stores the image's.
void store_sums(Operands in, local float8* room, float* sums) {
  vstore8(group_sum(room, vload8(0, sums)), 0, sums);
  vstore8(group_sum(room, vload8(1, sums)), 1, sums);
  for (int i = 0; LANE == 0 && i < LossSums_kCount; ++i)
    in.parameters[3][in.input.image * LossSums_kCount + i] = sums[i];
}

global float* delta_of(Operands in, const Slot* slot, int index) {
  const int channel = slot->anchor * slot_fields(slot->head) + index;
  return (global float*)in.output.data + index_of(in.output, channel, slot->row, slot->column);
}

/// In the functions that have `in` and `slot`.
#define DELTA(index) (*delta_of(in, slot, index))

float squared_deltas(Operands in, const Slot* slot, int first_field) {
  float sum = 0;
  for (int index = first_field; index < slot_fields(slot->head); ++index) sum += square(DELTA(index));
  return sum;
}

typedef struct {
  float iou;
  Truth truth;
} Match;

Match best_match(float4 predicted, const global float* truths, int count) {
  Match best = {0, truth_at(truths, 0)};
  for (int i = 0; i < count; ++i) {
    const Match match = {iou(box_pair(predicted, truth_at(truths, i).box)), truth_at(truths, i)};
    if (match.iou > best.iou) best = match;
  }
  return best;
}

int cell_of(Shape grid, float4 box) {
  const int2 cells = (int2)(grid.width, grid.height);
  const int2 cell = min(convert_int2(clamp(box.xy, 0.0f, 1.0f) * convert_float2(cells)), cells - 1);
  return cell.y * grid.width + cell.x;
}

float4 as_seen_from(const Slot* slot, float4 box, Size unit) {
  return (float4)(box.xy * extent(slot->grid) - (float2)(slot->column, slot->row),
                  box.zw * extent(unit) / anchor_of(slot));
}

float focal_weight(float probability) {
  const float p = probability + 1e-15f;
  return -0.5f * (1 - p) * (2 * p * log(p) + p - 1);
}

/// The first kernel has an item for each slot, for `name_begin`. The second has a work-group for each image. Its items
/// share out the cells for `name_apply`, since the order of one cell's truths matters, and the slots for `name_finish`.
#define DETECTOR_LOSS(name, Op)                                                                            \
  KERNEL(GROUP) run_##name##_loss(STEP_ARGUMENTS(Op)) {                                                    \
    if (THIS_ITEM >= items * batch) return;                                                                \
    const Operands in = OPERANDS(THIS_ITEM / items);                                                       \
    const global float* truths = truths_of(in, op.most_truths);                                            \
    Slot slot = slot_at(op.head, in.parameters[0], in.input, THIS_ITEM % items);                           \
    for (int index = 0; index < slot_fields(op.head); ++index) *delta_of(in, &slot, index) = 0;            \
    name##_begin(op, in, &slot, best_match(slot_box(&slot), truths, min((int)truths[0], op.truth_limit))); \
  }                                                                                                        \
  KERNEL(GROUP) finish_##name##_loss(STEP_ARGUMENTS(Op)) {                                                 \
    local float8 room[GROUP + SHARES];                                                                     \
    const Operands in = OPERANDS(THIS_GROUP);                                                              \
    const global float* truths = truths_of(in, op.most_truths);                                            \
    ZERO_SUMS(sums);                                                                                       \
    for (int i = 0; i < min((int)truths[0], op.truth_limit); ++i) {                                        \
      const int cell = cell_of(in.input.shape, truth_at(truths, i).box);                                   \
      if (cell % GROUP == LANE) name##_apply(op, in, cell* op.head.anchors, truth_at(truths, i), sums);    \
    }                                                                                                      \
    barrier(CLK_GLOBAL_MEM_FENCE);                                                                         \
    for (int index = LANE; index < pixels(in.input.shape) * op.head.anchors; index += GROUP) {             \
      const Slot slot = slot_at(op.head, in.parameters[0], in.input, index);                               \
      name##_finish(op, in, &slot, sums);                                                                  \
    }                                                                                                      \
    store_sums(in, room, sums);                                                                            \
  }

float yolo_multiplier(YoloLoss op, Operands in, int k) {
  return in.parameters[0][3 * op.head.anchors + 2 * op.all_anchors + k];
}

void yolo_pull_classes(YoloLoss op, Operands in, Slot* slot, int true_class) {
  const float smoothing = op.label_smoothing;
  if (DELTA(5 + true_class) != 0) {
    DELTA(5 + true_class) = yolo_multiplier(op, in, true_class) * (1 - smoothing / 2 - class_field(slot, true_class));
    return;
  }
  const float weight = op.focal ? focal_weight(class_field(slot, true_class)) : 1;
  for (int k = 0; k < op.head.classes; ++k) {
    const float target = k == true_class;
    DELTA(5 + k) = weight * ((op.focal ? target : target * (1 - smoothing) + smoothing / 2) - class_field(slot, k));
  }
  if (!op.focal) DELTA(5 + true_class) *= yolo_multiplier(op, in, true_class) * op.class_weight;
}

float4 box_outputs(const Slot* slot) {
  return (float4)(field(slot, 0), field(slot, 1), field(slot, 2), field(slot, 3));
}

BoxPair yolo_pull_box(YoloLoss op, Operands in, const Slot* slot, Truth truth) {
  const BoxPair pair = box_pair(slot_box(slot), truth.box);
  const float4 out = box_outputs(slot);
  const float weight = op.box_weight * yolo_multiplier(op, in, truth.class_id);
  float4 pull;
  if (op.mse) {
    const float4 target = as_seen_from(slot, truth.box, op.head.network);
    const float2 size = op.head.new_coords ? sqrt(target.zw / 4) : log(target.zw);
    pull = weight * (2 - truth.box.z * truth.box.w) * ((float4)(target.xy, size) - out);
  } else {
    pull = box_delta(pair, op.box_loss);
    if (!op.head.new_coords) pull.zw *= exp(out.zw);
    pull *= weight;
    pull = isfinite(pull) ? clamped(pull, -op.max_delta, op.max_delta) : (float4)0;
  }
  for (int index = 0; index < 4; ++index, pull = pull.yzwx) DELTA(index) += pull.x;
  return pair;
}

bool believes_in_a_class(Slot* slot) {
  for (int k = 0; k < slot->head.classes; ++k) {
    if (class_field(slot, k) > 0.25f) return true;
  }
  return false;
}

void yolo_begin(YoloLoss op, Operands in, Slot* slot, Match best) {
  const float objectness = field(slot, 4);
  float target = 0;
  if (best.iou > op.ignore_threshold && believes_in_a_class(slot))
    target = op.smooth_objectness ? best.iou : objectness;
  if (best.iou > op.truth_threshold) {
    const int k = best.truth.class_id;
    target = op.smooth_objectness ? square(best.iou) : 1;
    yolo_pull_classes(op, in, slot, k);
    if (op.smooth_objectness) DELTA(5 + k) = yolo_multiplier(op, in, k) * (target - class_field(slot, k));
    yolo_pull_box(op, in, slot, best.truth);
  }
  DELTA(4) = op.object_weight * (target - objectness);
}

BoxPair yolo_fit(YoloLoss op, Operands in, int anchor, Truth truth) {
  return concentric_pair(vload2(anchor, in.parameters[0] + 3 * op.head.anchors) / extent(op.head.network), truth.box);
}

void yolo_assign(YoloLoss op, Operands in, Slot* slot, Truth truth, float* sums) {
  sums[Sum_rewritten] += DELTA(0) != 0 || DELTA(1) != 0 || DELTA(2) != 0 || DELTA(3) != 0;
  const BoxPair pair = yolo_pull_box(op, in, slot, truth);
  if (!op.smooth_objectness || DELTA(4) == 0) {
    DELTA(4) = yolo_multiplier(op, in, truth.class_id) * op.object_weight * (1 - field(slot, 4));
  }
  yolo_pull_classes(op, in, slot, truth.class_id);
  sums[Sum_assigned] += 1;
  sums[Sum_iou_losses] += 1 - (op.box_loss == Overlap_giou ? giou(pair) : iou(pair));
  sums[Sum_ious] += iou(pair);
}

void yolo_apply(YoloLoss op, Operands in, int first_slot, Truth truth, float* sums) {
  int best = 0;
  for (int anchor = 1; anchor < op.all_anchors; ++anchor) {
    if (iou(yolo_fit(op, in, anchor, truth)) > iou(yolo_fit(op, in, best, truth))) best = anchor;
  }
  const global float* mask = in.parameters[0] + 2 * op.head.anchors;
  for (int anchor = 0; anchor < op.all_anchors; ++anchor) {
    int own = 0;
    while (own < op.head.anchors && (int)mask[own] != anchor) ++own;
    if (own == op.head.anchors) continue;
    const bool fits_well = op.anchor_threshold < 1 &&
                           concentric_overlap(yolo_fit(op, in, anchor, truth), op.anchor_measure) > op.anchor_threshold;
    Slot slot = slot_at(op.head, in.parameters[0], in.input, first_slot + own);
    if (anchor == best || fits_well) yolo_assign(op, in, &slot, truth, sums);
  }
}

void yolo_finish(YoloLoss op, Operands in, const Slot* slot, float* sums) {
  int classes = 0;
  for (int k = 0; op.anchor_threshold < 1 && k < op.head.classes; ++k) classes += DELTA(5 + k) > 0;
  for (int index = 0; index < 4 && classes > 0 && DELTA(4) != 0; ++index) DELTA(index) /= classes;
  const float class_squares = op.object_weight * squared_deltas(in, slot, 4);
  const float squares = squared_deltas(in, slot, 0);
  sums[Sum_cost] += op.iou_cost ? class_squares : squares;
  sums[Sum_squares] += squares;
  sums[Sum_class_squares] += class_squares;
  for (int index = 0; op.delta_weight != 1 && index < slot_fields(op.head); ++index) DELTA(index) *= op.delta_weight;
}

DETECTOR_LOSS(yolo, YoloLoss)

float through_logistic(float target, float output) {
  return (target - output) * output * (1 - output);
}

void region_pull_box(Operands in, const Slot* slot, float4 target, float weight) {
  const float4 out = box_outputs(slot);
  DELTA(0) = weight * through_logistic(target.x, LOGISTIC(out.x));
  DELTA(1) = weight * through_logistic(target.y, LOGISTIC(out.y));
  DELTA(2) = weight * (log(target.z) - out.z);
  DELTA(3) = weight * (log(target.w) - out.w);
}

void region_begin(RegionLoss op, Operands in, Slot* slot, Match best) {
  if (!(best.iou > op.ignore_threshold)) DELTA(4) = op.no_object_weight * through_logistic(0, field(slot, 4));
  const global Controls* controls = (const global Controls*)in.parameters[1];
  if (controls->region_warm_up != 0) region_pull_box(in, slot, (float4)(0.5f, 0.5f, 1, 1), 0.01f);
}

float region_fit(RegionLoss op, Operands in, int index, Truth truth) {
  const Slot slot = slot_at(op.head, in.parameters[0], in.input, index);
  return iou(concentric_pair(op.match_anchors ? anchor_of(&slot) / extent(slot.grid) : slot_box(&slot).zw, truth.box));
}

void region_assign(RegionLoss op, Operands in, Slot* slot, Truth truth, float* sums) {
  region_pull_box(in, slot, as_seen_from(slot, truth.box, slot->grid), op.box_weight);
  const float overlap = iou(box_pair(slot_box(slot), truth.box));
  const float target = op.rescore ? overlap : 1;
  DELTA(4) = op.object_weight * through_logistic(target, field(slot, 4));
  const float weight = op.class_weight * (op.focal ? focal_weight(class_field(slot, truth.class_id)) : 1);
  for (int k = 0; k < op.head.classes; ++k) DELTA(5 + k) = weight * ((k == truth.class_id) - class_field(slot, k));
  sums[Sum_assigned] += 1;
  sums[Sum_ious] += overlap;
  sums[Sum_recalled] += overlap > 0.5f;
  sums[Sum_class_scores] += class_field(slot, truth.class_id);
  sums[Sum_objectness] += field(slot, 4);
}

void region_apply(RegionLoss op, Operands in, int first_slot, Truth truth, float* sums) {
  int best = first_slot;
  for (int other = first_slot + 1; other < first_slot + op.head.anchors; ++other) {
    if (region_fit(op, in, other, truth) > region_fit(op, in, best, truth)) best = other;
  }
  Slot slot = slot_at(op.head, in.parameters[0], in.input, best);
  region_assign(op, in, &slot, truth, sums);
}

void region_finish(RegionLoss op, Operands in, const Slot* slot, float* sums) {
  sums[Sum_cost] += squared_deltas(in, slot, 0);
  sums[Sum_any_objectness] += field(slot, 4);
}

DETECTOR_LOSS(region, RegionLoss)

/// A work-group for each image, whose items share out the classes.
KERNEL(GROUP) finish_class_loss(STEP_ARGUMENTS(ClassLoss)) {
  local float8 room[GROUP + SHARES];
  const Operands in = OPERANDS(THIS_GROUP);
  const int true_class = truth_at(truths_of(in, op.most_truths), 0).class_id;
  global float* deltas = (global float*)in.output.data + index_of(in.output, 0, 0, 0);
  ZERO_SUMS(sums);
  const int classes = in.input.shape.channels * pixels(in.input.shape);
  for (int k = LANE; k < classes; k += GROUP) {
    const float truth = k == true_class ? 1 - op.label_smoothing : op.label_smoothing / max(classes - 1, 1);
    const float output = at_flat(in.input, k);
    deltas[k] = op.scale * (truth - output);
    sums[Sum_cost] += !op.cross_entropy ? square(truth - output) : truth > 0 ? -log(GREATER(output, FLT_MIN)) : 0;
  }
  store_sums(in, room, sums);
}
