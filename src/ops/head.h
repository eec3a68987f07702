#pragma once

#include <cmath>

#include "ops/box.h"
#include "ops/layout.h"
#include "ops/operations.h"
#include "ops/softmax.h"

// Detection heads. A slot is one anchor in one cell; slots are numbered by row, then column, then anchor.
namespace nightglass::ops {

NG_PORTABLE bool is_yolo(const Head& head) {
  return head.kind == Head::Kind::yolo || head.kind == Head::Kind::gaussian_yolo;
}

/// Box fields before the objectness.
NG_PORTABLE int box_fields(const Head& head) {
  return head.kind == Head::Kind::gaussian_yolo ? 8 : 4;
}

NG_PORTABLE int slot_fields(const Head& head) {
  return box_fields(head) + 1 + head.classes;
}

NG_PORTABLE Size head_grid(const Head& head, const Shape& input) {
  return head.kind == Head::Kind::detection ? Size{head.side, head.side} : Size{input.width, input.height};
}

NG_PORTABLE int slot_count(const Head& head, const Shape& input) {
  const Size grid = head_grid(head, input);
  return grid.width * grid.height * head.anchors;
}

/// What a `[yolo]` or `[Gaussian_yolo]` layer does to one field: (σ(v) or v)·scale + shift.
struct FieldRule {
  bool logistic = false;
  float scale = 1;
  float shift = 0;
};

NG_PORTABLE FieldRule yolo_field_rule(const Head& head, int field) {
  const int step = box_fields(head) / 4;  // Gaussian heads have an uncertainty after each of x, y, w, h
  const bool is_size = field == 2 * step || field == 3 * step;
  const bool logistic = !is_size && !head.new_coords;
  if (field == 0 || field == step) return {logistic, head.scale_xy, -0.5F * (head.scale_xy - 1)};
  return {logistic, 1, 0};
}

/// The logistic of anything less is under `probability`, by more than any rounding.
NG_PORTABLE float logit_below(float probability) {
  const float capped = fminf(probability, 0.999F);
  return logf(capped / (1 - capped)) - 0.01F;
}

/// Whether a Slot reads the head's input or its output. From the input, only what is asked for gets activated.
enum class Reads : bool { input, output };

template <class Reader, Reads kReads>
class Slot {
 public:
  NG_PORTABLE Slot(const Head& head, const float* table, const Reader& tensor, int slot, SoftmaxMemo& memo)
      : head_(head),
        table_(table),
        tensor_(tensor),
        memo_(memo),
        grid_(head_grid(head, tensor.shape())),
        slot_(slot),
        anchor_(slot % head.anchors),
        row_(slot / head.anchors / grid_.width),
        column_(slot / head.anchors % grid_.width) {}

  /// The layer's output for a field: the box's, then objectness, then the classes.
  NG_PORTABLE float field(int index) const {
    if (kReads == Reads::output) return stored(index);
    if (is_yolo(head_)) {
      const FieldRule rule = yolo_field_rule(head_, index);
      return (rule.logistic ? logistic(stored(index)) : stored(index)) * rule.scale + rule.shift;
    }
    if (index < 4) return stored(index);
    if (index == 4) return head_.kind == Head::Kind::region ? logistic(stored(4)) : stored(4);
    if (!head_.softmax && !head_.tree) return stored(index);
    const int k = index - 5;
    const int first = head_.tree ? tree().group_start(k) : 0;
    const int count = head_.tree ? tree().group_size(k) : head_.classes;
    const auto logit = [this](int i) { return stored(5 + i); };
    return memo_(std::int64_t{slot_} * head_.classes + first, logit, first, count, k);
  }

  NG_PORTABLE float objectness() const {
    const float value = field(box_fields(head_));
    return head_.drop_weak_objects && value < 0.5F ? 0 : value;
  }

  /// False if no class can score above `threshold`, which rules out nearly every slot from one value.
  NG_PORTABLE bool may_score(float threshold) const {
    const bool classes_are_bounded = is_yolo(head_) || head_.softmax || head_.tree;
    return !classes_are_bounded || objectness() > threshold;
  }

  /// Calls `found(class, score)` for the scores above `threshold`. Several threads may share a slot, each taking the
  /// classes `lane`, `lane + lanes`, ...
  template <class Found>
  NG_PORTABLE void scores(float threshold, const Found& found, int lane = 0, int lanes = 1) const {
    if (head_.tree) {
      if (lane == 0 && objectness() > threshold) deepest_likely_node(found);
      return;
    }
    float weight = objectness();
    if (head_.kind == Head::Kind::gaussian_yolo) weight *= 1 - (field(1) + field(3) + field(5) + field(7)) / 4;
    const int first = box_fields(head_) + 1;
    const bool has_logits = kReads == Reads::input && is_yolo(head_) && !head_.new_coords;
    const float hopeless = has_logits ? logit_below(threshold / weight) : -INFINITY;
    for (int k = lane; k < head_.classes; k += lanes) {
      if (stored(first + k) < hopeless) continue;
      const float score = weight * field(first + k);
      if (score > threshold) found(k, score);
    }
  }

  /// A tree node's absolute probability, or 0 if that is `floor` or less.
  NG_PORTABLE float node_probability(int node, float floor) const {
    return absolute_probability(tree(), node, [this](int k) { return field(5 + k); }, floor);
  }

  /// In fractions of the image.
  NG_PORTABLE CenterBox box(const BoxMapping& to_image) const {
    const int step = box_fields(head_) / 4;
    const float x = field(0);
    const float y = field(step);
    const float w = field(2 * step);
    const float h = field(3 * step);
    // Darknet leaves a YOLOv1 box as it is after a letterbox.
    if (head_.kind == Head::Kind::detection) {
      return head_.squared_size ? in_cell(x, y, w * w, h * h) : in_cell(x, y, w, h);
    }
    if (head_.kind == Head::Kind::region) {
      return to_image(in_cell(logistic(x), logistic(y), expf(w) * anchor(0, grid_.width),  //
                              expf(h) * anchor(1, grid_.height)));
    }
    CenterBox result = in_cell(x, y, (head_.new_coords ? 4 * w * w : expf(w)) * anchor(0, head_.network.width),
                               (head_.new_coords ? 4 * h * h : expf(h)) * anchor(1, head_.network.height));
    if (head_.point != Head::Point::center) {
      const float toward_center = head_.point == Head::Point::left_top ? 0.5F : -0.5F;
      result.x += toward_center * result.width;
      result.y += toward_center * result.height;
    }
    return to_image(result);
  }

 private:
  NG_PORTABLE float stored(int index) const {
    if (head_.kind != Head::Kind::detection) return tensor_(anchor_ * slot_fields(head_) + index, row_, column_);
    // YOLOv1 keeps all cells' classes, then all objectness values, then all boxes.
    const int cells = head_.side * head_.side;
    int flat = cells * (head_.classes + head_.anchors) + slot_ * 4 + index;
    if (index == 4) flat = cells * head_.classes + slot_;
    if (index > 4) flat = slot_ / head_.anchors * head_.classes + index - 5;
    return read_flat(tensor_, flat);
  }

  template <class Found>
  NG_PORTABLE void deepest_likely_node(const Found& found) const {
    for (int node = head_.classes - 1; node >= 0; --node) {
      if (const float probability = node_probability(node, 0.5F); probability > 0) return found(node, probability);
    }
  }

  NG_PORTABLE CenterBox in_cell(float x, float y, float width, float height) const {
    return {(static_cast<float>(column_) + x) / static_cast<float>(grid_.width),
            (static_cast<float>(row_) + y) / static_cast<float>(grid_.height), width, height};
  }

  NG_PORTABLE float anchor(int axis, int unit) const { return table_[2 * anchor_ + axis] / static_cast<float>(unit); }
  NG_PORTABLE TreeTable tree() const { return {table_ + 2L * head_.anchors}; }

  const Head& head_;
  const float* table_;
  const Reader& tensor_;
  SoftmaxMemo& memo_;
  Size grid_;
  int slot_;
  int anchor_;
  int row_;
  int column_;
};

}  // namespace nightglass::ops
