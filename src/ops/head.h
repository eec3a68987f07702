#ifdef __cplusplus
#pragma once

#include "ops/box.h"
#include "ops/softmax.h"

// Detection heads. A slot is one anchor in one cell; slots are numbered by row, then column, then anchor.
namespace nightglass::ops {
// NOLINTBEGIN(modernize-*): what follows is also C
#endif

NG_PORTABLE bool is_yolo(NG_REF(Head) head) {
  return head.kind == Head::Kind::yolo || head.kind == Head::Kind::gaussian_yolo;
}

/// Box fields before the objectness.
NG_PORTABLE int box_fields(NG_REF(Head) head) {
  return head.kind == Head::Kind::gaussian_yolo ? 8 : 4;
}

NG_PORTABLE int slot_fields(NG_REF(Head) head) {
  return box_fields(head) + 1 + head.classes;
}

NG_PORTABLE Size head_grid(NG_REF(Head) head, NG_REF(Shape) input) {
  const bool flat = head.kind == Head::Kind::detection;
  const Size grid = {flat ? head.side : input.width, flat ? head.side : input.height};
  return grid;
}

NG_PORTABLE int slot_count(NG_REF(Head) head, NG_REF(Shape) input) {
  const Size grid = head_grid(head, input);
  return grid.width * grid.height * head.anchors;
}

/// What a `[yolo]` or `[Gaussian_yolo]` layer does to one field: (σ(v) or v)·scale + shift.
NG_STRUCT(FieldRule) {
  bool logistic;
  float scale, shift;
};

NG_PORTABLE FieldRule yolo_field_rule(NG_REF(Head) head, int field) {
  const int step = box_fields(head) / 4;  // Gaussian heads have an uncertainty after each of x, y, w, h
  const bool is_centre = field == 0 || field == step;
  const bool is_size = field == 2 * step || field == 3 * step;
  const FieldRule rule = {!is_size && !head.new_coords, is_centre ? head.scale_xy : 1,
                          is_centre ? -0.5F * (head.scale_xy - 1) : 0};
  return rule;
}

NG_TEMPLATE NG_STRUCT(Slot) {
  NG_REF(Head) head;
  NG_GLOBAL const float* table;
  NG_REF(Tensor) tensor;
  SoftmaxMemo* memo;
  Size grid;
  int index, anchor, row, column;
  /// The tensor is the head's output. From its input, only the fields that are asked for get activated.
  bool activated;
};

/// In the head's input.
NG_TEMPLATE NG_PORTABLE NG_OF(Slot)
    slot_at(NG_REF(Head) head, NG_GLOBAL const float* table, NG_REF(Tensor) tensor, int index, SoftmaxMemo* memo) {
  const Size grid = head_grid(head, shape_of(tensor));
  const int cell = index / head.anchors;
  const NG_OF(Slot) slot = {
      head, table, tensor, memo, grid, index, index % head.anchors, cell / grid.width, cell % grid.width, false};
  return slot;
}

/// A field's channel, or for YOLOv1 its flat index.
NG_PORTABLE int field_place(NG_ANY(Slot) slot, int field) {
  if (slot.head.kind != Head::Kind::detection) return slot.anchor * slot_fields(slot.head) + field;
  // YOLOv1 keeps all cells' classes, then all objectness values, then all boxes.
  const int cells = slot.head.side * slot.head.side;
  if (field > 4) return slot.index / slot.head.anchors * slot.head.classes + field - 5;
  if (field == 4) return cells * slot.head.classes + slot.index;
  return cells * (slot.head.classes + slot.head.anchors) + slot.index * 4 + field;
}

NG_PORTABLE float stored_field(NG_ANY(Slot) slot, int field) {
  const int place = field_place(slot, field);
  return slot.head.kind != Head::Kind::detection ? at(slot.tensor, place, slot.row, slot.column)
                                                 : at_flat(slot.tensor, place);
}

NG_PORTABLE NG_GLOBAL const float* class_tree(NG_ANY(Slot) slot) {
  return slot.table + (Index)2 * slot.head.anchors;
}

/// The layer's output for a field of the box, or for the objectness.
NG_PORTABLE float slot_field(NG_ANY(Slot) slot, int field) {
  const float v = stored_field(slot, field);
  if (slot.activated) return v;
  if (!is_yolo(slot.head)) return field == 4 && slot.head.kind == Head::Kind::region ? logistic(v) : v;
  const FieldRule rule = yolo_field_rule(slot.head, field);
  return (rule.logistic ? logistic(v) : v) * rule.scale + rule.shift;
}

/// The layer's output for class `k`.
NG_PORTABLE float class_field(NG_ANY(Slot) slot, int k) {
  const bool has_softmax = !is_yolo(slot.head) && (slot.head.softmax || slot.head.tree);
  if (slot.activated || !has_softmax) return slot_field(slot, box_fields(slot.head) + 1 + k);
  const Span run = slot.head.tree ? tree_siblings(class_tree(slot), k) : span_of(0, slot.head.classes);
  const int first = field_place(slot, 5);
  const Logits logits = {span_of(first + run.begin, first + run.end), 1, slot.head.kind == Head::Kind::detection,
                         slot.row, slot.column};
  return softmax_at(slot.tensor, logits, first + k, slot.memo);
}

NG_PORTABLE float objectness_of(NG_ANY(Slot) slot) {
  const float value = slot_field(slot, box_fields(slot.head));
  return slot.head.drop_weak_objects && value < 0.5F ? 0 : value;
}

/// False if no class can score above `threshold`, which rules out nearly every slot from one value.
NG_PORTABLE bool may_score(NG_ANY(Slot) slot, float threshold) {
  const bool classes_are_bounded = is_yolo(slot.head) || slot.head.softmax || slot.head.tree;
  return !classes_are_bounded || objectness_of(slot) > threshold;
}

/// A class's score is its field times this.
NG_PORTABLE float score_weight(NG_ANY(Slot) slot) {
  if (slot.head.kind != Head::Kind::gaussian_yolo) return objectness_of(slot);
  const float uncertainty = slot_field(slot, 1) + slot_field(slot, 3) + slot_field(slot, 5) + slot_field(slot, 7);
  return objectness_of(slot) * (1 - uncertainty / 4);
}

/// The product of the probabilities on the path from a tree's node to its root, or 0 as soon as it is `least` or less.
NG_PORTABLE float node_probability(NG_ANY(Slot) slot, int node, float least) {
  float product = 1;
  for (; node >= 0; node = tree_parent(class_tree(slot), node)) {
    product *= class_field(slot, node);
    if (product <= least) return 0;
  }
  return product;
}

/// The width (axis 0) or the height of the slot's anchor, divided by `unit`.
NG_PORTABLE float anchor_size(NG_ANY(Slot) slot, int axis, int unit) {
  return slot.table[2 * slot.anchor + axis] / (float)unit;
}

NG_PORTABLE CenterBox box_in_cell(NG_ANY(Slot) slot, float x, float y, float width, float height) {
  return center_box(((float)slot.column + x) / (float)slot.grid.width, ((float)slot.row + y) / (float)slot.grid.height,
                    width, height);
}

/// In fractions of the network's input.
NG_PORTABLE CenterBox slot_box(NG_ANY(Slot) slot) {
  NG_REF(Head) head = slot.head;
  const int step = box_fields(head) / 4;
  const float x = slot_field(slot, 0);
  const float y = slot_field(slot, step);
  const float w = slot_field(slot, 2 * step);
  const float h = slot_field(slot, 3 * step);
  if (head.kind == Head::Kind::detection) {
    return head.squared_size ? box_in_cell(slot, x, y, w * w, h * h) : box_in_cell(slot, x, y, w, h);
  }
  if (head.kind == Head::Kind::region) {
    return box_in_cell(slot, logistic(x), logistic(y), expf(w) * anchor_size(slot, 0, slot.grid.width),
                       expf(h) * anchor_size(slot, 1, slot.grid.height));
  }
  CenterBox result =
      box_in_cell(slot, x, y, (head.new_coords ? 4 * w * w : expf(w)) * anchor_size(slot, 0, head.network.width),
                  (head.new_coords ? 4 * h * h : expf(h)) * anchor_size(slot, 1, head.network.height));
  if (head.point != Head::Point::center) {
    const float toward_center = head.point == Head::Point::left_top ? 0.5F : -0.5F;
    result.x += toward_center * result.width;
    result.y += toward_center * result.height;
  }
  return result;
}

/// In fractions of the image. Darknet leaves a YOLOv1 box as it is after a letterbox.
NG_PORTABLE CenterBox box_in_image(NG_ANY(Slot) slot, NG_REF(BoxMapping) to_image) {
  const CenterBox box = slot_box(slot);
  if (slot.head.kind == Head::Kind::detection) return box;
  return center_box((box.x - to_image.offset_x) * to_image.scale_x, (box.y - to_image.offset_y) * to_image.scale_y,
                    box.width * to_image.scale_x, box.height * to_image.scale_y);
}

#ifdef __cplusplus
// NOLINTEND(modernize-*)
/// The logistic of anything less is under `probability`, by more than any rounding.
NG_PORTABLE float logit_below(float probability) {
  const float capped = fminf(probability, 0.999F);
  return logf(capped / (1 - capped)) - 0.01F;
}

/// Calls `found(class, score)` for the scores above `threshold`; of a tree, for the deepest likely node. Several
/// threads may share a slot, each taking the classes `lane`, `lane + lanes`, ...
NG_PORTABLE void for_each_score(const auto& slot, float threshold, const auto& found, int lane = 0, int lanes = 1) {
  const Head& head = slot.head;
  if (head.tree) {
    if (lane != 0 || !(objectness_of(slot) > threshold)) return;
    for (int node = head.classes - 1; node >= 0; --node) {
      if (const float probability = node_probability(slot, node, 0.5F); probability > 0)
        return found(node, probability);
    }
    return;
  }
  const float weight = score_weight(slot);
  const bool has_logits = !slot.activated && is_yolo(head) && !head.new_coords;
  const float hopeless = has_logits ? logit_below(threshold / weight) : -INFINITY;
  for (int k = lane; k < head.classes; k += lanes) {
    if (stored_field(slot, box_fields(head) + 1 + k) < hopeless) continue;
    const float score = weight * class_field(slot, k);
    if (score > threshold) found(k, score);
  }
}

}  // namespace nightglass::ops
#endif
