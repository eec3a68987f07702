#pragma once

#include <cmath>

#include "ops/box_losses.h"
#include "ops/head.h"
#include "ops/training.h"

// The losses, each as a class for one image with three phases: `begin` for every slot, in any order; `apply_truths`
// for each of any number of parts, in any order; and `finish` for every slot. The last two add to the image's sums.
namespace nightglass::ops {

template <class Reader>
struct LossOperands {
  Reader input;
  float* delta = nullptr;                   ///< Of this image, planar.
  float* parameters[kMostParameters] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
};

/// One of `count` shares of an image's truths. Those of one cell stay together, since their order matters.
struct Part {
  int index = 0;
  int count = 1;
};

NG_PORTABLE float square(float v) {
  return v * v;
}

/// What all losses read and write.
template <class Reader>
class ImageLoss {
 public:
  NG_PORTABLE ImageLoss(const Loss& op, const LossOperands<Reader>& in)
      : in_(in), truths_(in.parameters[2] + in.input.image * (1 + 5L * op.most_truths)) {}

  /// Where the image's LossSums go.
  NG_PORTABLE float* stored_sums() const { return in_.parameters[3] + long{in_.input.image} * LossSums::kCount; }

 protected:
  NG_PORTABLE int truth_count(int limit) const { return lesser(static_cast<int>(truths_[0]), limit); }
  NG_PORTABLE int truth_class(int i) const { return static_cast<int>(truths_[1 + 5L * i]); }
  NG_PORTABLE CenterBox truth_box(int i) const {
    const float* box = truths_ + 2 + 5L * i;
    return {box[0], box[1], box[2], box[3]};
  }

  const LossOperands<Reader>& in_;

 private:
  const float* truths_;
};

template <class Reader>
class DetectorLoss : public ImageLoss<Reader> {
 public:
  NG_PORTABLE DetectorLoss(const Loss& op, const Head& head, int truth_limit, const LossOperands<Reader>& in)
      : ImageLoss<Reader>(op, in),
        head_(head),
        grid_(head_grid(head, in.input.shape())),
        truths_(this->truth_count(truth_limit)) {}

  NG_PORTABLE int slots() const { return slot_count(head_, this->in_.input.shape()); }

 protected:
  struct Match {
    float iou = 0;
    int truth = 0;
  };

  NG_PORTABLE Slot<Reader, Reads::input> outputs(int slot) {
    return {head_, this->in_.parameters[0], this->in_.input, slot, memo_};
  }

  NG_PORTABLE float& delta(int slot, int field) const {
    const int channel = slot % head_.anchors * slot_fields(head_) + field;
    return this->in_.delta[long{channel} * grid_.width * grid_.height + slot / head_.anchors];
  }

  NG_PORTABLE void clear(int slot) const {
    for (int field = 0; field < slot_fields(head_); ++field) delta(slot, field) = 0;
  }

  NG_PORTABLE float squared_deltas(int slot, int first_field) const {
    float sum = 0;
    for (int field = first_field; field < slot_fields(head_); ++field) sum += square(delta(slot, field));
    return sum;
  }

  NG_PORTABLE Match best_match(const CenterBox& predicted) const {
    Match best;
    for (int i = 0; i < truths_; ++i) {
      if (const float iou = BoxPair(predicted, this->truth_box(i)).iou(); iou > best.iou) best = {iou, i};
    }
    return best;
  }

  /// The first slot of the cell that holds a box's centre.
  NG_PORTABLE int cell_of(const CenterBox& box) const {
    const auto along = [](float position, int cells) {
      return lesser(static_cast<int>(clamp(position, 0, 1) * static_cast<float>(cells)), cells - 1);
    };
    return (along(box.y, grid_.height) * grid_.width + along(box.x, grid_.width)) * head_.anchors;
  }

  /// The part's first truth from `truth` on.
  NG_PORTABLE int next_truth(Part part, int truth) const {
    while (truth < truths_ && cell_of(this->truth_box(truth)) / head_.anchors % part.count != part.index) ++truth;
    return truth;
  }

  /// A box's centre from the corner of the slot's cell, in cells; and its size in units of the slot's anchor, which
  /// is measured in `unit`s of the image.
  NG_PORTABLE CenterBox as_seen_from(int slot, const CenterBox& box, Size unit) const {
    const int cell = slot / head_.anchors;
    const int row = cell / grid_.width;
    const float* anchor = this->in_.parameters[0] + 2L * (slot % head_.anchors);
    return {box.x * static_cast<float>(grid_.width) - static_cast<float>(cell % grid_.width),
            box.y * static_cast<float>(grid_.height) - static_cast<float>(row),
            box.width * static_cast<float>(unit.width) / anchor[0],
            box.height * static_cast<float>(unit.height) / anchor[1]};
  }

  NG_PORTABLE static BoxPair concentric(float width, float height, const CenterBox& truth) {
    return {{0, 0, width, height}, {0, 0, truth.width, truth.height}};
  }

  NG_PORTABLE static float focal_weight(float probability) {
    const float p = probability + 1e-15F;
    return -0.5F * (1 - p) * (2 * p * logf(p) + p - 1);
  }

  const Head& head_;
  Size grid_;
  int truths_;

 private:
  SoftmaxMemo memo_;
};

template <class Reader>
class YoloImageLoss : public DetectorLoss<Reader> {
 public:
  NG_PORTABLE YoloImageLoss(const YoloLoss& op, const LossOperands<Reader>& in)
      : DetectorLoss<Reader>(op, op.head, op.truth_limit, in),
        op_(op),
        mask_(in.parameters[0] + 2L * op.head.anchors),
        all_anchors_(mask_ + op.head.anchors),
        multipliers_(all_anchors_ + 2L * op.all_anchors) {}

  NG_PORTABLE void begin(int slot) {
    this->clear(slot);
    const auto out = this->outputs(slot);
    const auto [iou, truth] = this->best_match(out.box({}));
    float target = 0;
    if (iou > op_.ignore_threshold && believes_in_a_class(slot)) target = op_.smooth_objectness ? iou : out.field(4);
    if (iou > op_.truth_threshold) {
      const int k = this->truth_class(truth);
      target = op_.smooth_objectness ? iou * iou : 1;
      pull_classes(slot, k);
      if (op_.smooth_objectness) this->delta(slot, 5 + k) = multipliers_[k] * (target - out.field(5 + k));
      pull_box(slot, truth);
    }
    this->delta(slot, 4) = op_.object_weight * (target - out.field(4));
  }

  NG_PORTABLE void apply_truths(Part part, LossSums& sums) {
    for (int truth = this->next_truth(part, 0); truth < this->truths_; truth = this->next_truth(part, truth + 1)) {
      int best = 0;
      for (int anchor = 1; anchor < op_.all_anchors; ++anchor) {
        if (fit(anchor, truth).iou() > fit(best, truth).iou()) best = anchor;
      }
      for (int anchor = 0; anchor < op_.all_anchors; ++anchor) {
        const bool fits_well =
            op_.anchor_threshold < 1 && fit(anchor, truth).concentric(op_.anchor_measure) > op_.anchor_threshold;
        if (anchor == best || fits_well) assign(anchor, truth, sums);
      }
    }
  }

  NG_PORTABLE void finish(int slot, LossSums& sums) {
    int classes = 0;
    for (int k = 0; op_.anchor_threshold < 1 && k < op_.head.classes; ++k)
      classes += this->delta(slot, 5 + k) > 0 ? 1 : 0;
    for (int field = 0; field < 4 && classes > 0 && this->delta(slot, 4) != 0; ++field) {
      this->delta(slot, field) /= static_cast<float>(classes);
    }
    const float class_squares = op_.object_weight * this->squared_deltas(slot, 4);
    const float squares = this->squared_deltas(slot, 0);
    sums[LossSums::cost] += op_.iou_cost ? class_squares : squares;
    sums[LossSums::squares] += squares;
    sums[LossSums::class_squares] += class_squares;
    for (int field = 0; op_.delta_weight != 1 && field < slot_fields(op_.head); ++field)
      this->delta(slot, field) *= op_.delta_weight;
  }

 private:
  NG_PORTABLE bool believes_in_a_class(int slot) {
    for (int k = 0; k < op_.head.classes; ++k) {
      if (this->outputs(slot).field(5 + k) > 0.25F) return true;
    }
    return false;
  }

  NG_PORTABLE BoxPair fit(int anchor, int truth) const {
    return this->concentric(all_anchors_[2L * anchor] / static_cast<float>(op_.head.network.width),
                            all_anchors_[2L * anchor + 1] / static_cast<float>(op_.head.network.height),
                            this->truth_box(truth));
  }

  /// Does nothing if the anchor is another head's.
  NG_PORTABLE void assign(int anchor, int truth, LossSums& sums) {
    int own = 0;
    while (own < op_.head.anchors && static_cast<int>(mask_[own]) != anchor) ++own;
    if (own == op_.head.anchors) return;
    const int slot = this->cell_of(this->truth_box(truth)) + own;
    const int k = this->truth_class(truth);
    bool pulled = false;
    for (int field = 0; field < 4; ++field) pulled = pulled || this->delta(slot, field) != 0;
    const BoxPair pair = pull_box(slot, truth);
    sums[LossSums::assigned] += 1;
    sums[LossSums::iou_losses] += 1 - (op_.box_loss == Overlap::giou ? pair.giou() : pair.iou());
    sums[LossSums::ious] += pair.iou();
    sums[LossSums::rewritten] += pulled ? 1 : 0;
    if (!op_.smooth_objectness || this->delta(slot, 4) == 0) {
      this->delta(slot, 4) = multipliers_[k] * op_.object_weight * (1 - this->outputs(slot).field(4));
    }
    pull_classes(slot, k);
  }

  NG_PORTABLE void pull_classes(int slot, int true_class) {
    const auto out = this->outputs(slot);
    const float smoothing = op_.label_smoothing;
    float& own = this->delta(slot, 5 + true_class);
    if (own != 0) {
      own = multipliers_[true_class] * (1 - smoothing / 2 - out.field(5 + true_class));
      return;
    }
    const float weight = op_.focal ? this->focal_weight(out.field(5 + true_class)) : 1;
    for (int k = 0; k < op_.head.classes; ++k) {
      const float target = k == true_class ? 1 : 0;
      this->delta(slot, 5 + k) =
          weight * ((op_.focal ? target : target * (1 - smoothing) + smoothing / 2) - out.field(5 + k));
    }
    if (!op_.focal) own *= multipliers_[true_class] * op_.class_weight;
  }

  NG_PORTABLE BoxPair pull_box(int slot, int truth) {
    const auto out = this->outputs(slot);
    const CenterBox wanted = this->truth_box(truth);
    const BoxPair pair(out.box({}), wanted);
    float weight = op_.box_weight * multipliers_[this->truth_class(truth)];
    BoxDelta pull;
    if (op_.mse) {
      const CenterBox target = this->as_seen_from(slot, wanted, op_.head.network);
      const auto encode = [this](float size) { return op_.head.new_coords ? sqrtf(size / 4) : logf(size); };
      weight *= 2 - wanted.width * wanted.height;
      pull = {target.x - out.field(0), target.y - out.field(1), encode(target.width) - out.field(2),
              encode(target.height) - out.field(3)};
    } else {
      pull = pair.delta(op_.box_loss);
      pull.width *= op_.head.new_coords ? 1 : expf(out.field(2));
      pull.height *= op_.head.new_coords ? 1 : expf(out.field(3));
    }
    const auto add = [&](int field, float value) {
      value *= weight;
      this->delta(slot, field) +=
          op_.mse ? value : (is_finite(value) ? clamp(value, -op_.max_delta, op_.max_delta) : 0);
    };
    add(0, pull.x);
    add(1, pull.y);
    add(2, pull.width);
    add(3, pull.height);
    return pair;
  }

  const YoloLoss& op_;
  const float* mask_;
  const float* all_anchors_;
  const float* multipliers_;
};

template <class Reader>
class RegionImageLoss : public DetectorLoss<Reader> {
 public:
  NG_PORTABLE RegionImageLoss(const RegionLoss& op, const LossOperands<Reader>& in)
      : DetectorLoss<Reader>(op, op.head, op.truth_limit, in), op_(op) {}

  NG_PORTABLE void begin(int slot) {
    this->clear(slot);
    const bool ignored = this->best_match(this->outputs(slot).box({})).iou > op_.ignore_threshold;
    if (!ignored) this->delta(slot, 4) = op_.no_object_weight * through_logistic(0, this->outputs(slot).field(4));
    const Controls controls{0, 0, this->in_.parameters[1][2]};
    if (controls.region_warm_up != 0) pull_box(slot, {0.5F, 0.5F, 1, 1}, 0.01F);
  }

  NG_PORTABLE void apply_truths(Part part, LossSums& sums) {
    for (int truth = this->next_truth(part, 0); truth < this->truths_; truth = this->next_truth(part, truth + 1)) {
      const CenterBox wanted = this->truth_box(truth);
      const int first = this->cell_of(wanted);
      int slot = first;
      for (int other = first + 1; other < first + op_.head.anchors; ++other) {
        if (fit(other, wanted) > fit(slot, wanted)) slot = other;
      }
      pull_box(slot, this->as_seen_from(slot, wanted, this->grid_), op_.box_weight);

      const auto out = this->outputs(slot);
      const float iou = BoxPair(out.box({}), wanted).iou();
      const float target = op_.rescore ? iou : 1;
      this->delta(slot, 4) = op_.object_weight * through_logistic(target, out.field(4));
      const int true_class = this->truth_class(truth);
      const float weight = op_.class_weight * (op_.focal ? this->focal_weight(out.field(5 + true_class)) : 1);
      for (int k = 0; k < op_.head.classes; ++k)
        this->delta(slot, 5 + k) = weight * ((k == true_class ? 1.F : 0.F) - out.field(5 + k));
      sums[LossSums::assigned] += 1;
      sums[LossSums::ious] += iou;
      sums[LossSums::recalled] += iou > 0.5F ? 1 : 0;
      sums[LossSums::class_scores] += out.field(5 + true_class);
      sums[LossSums::objectness] += out.field(4);
    }
  }

  NG_PORTABLE void finish(int slot, LossSums& sums) {
    sums[LossSums::cost] += this->squared_deltas(slot, 0);
    sums[LossSums::any_objectness] += this->outputs(slot).field(4);
  }

 private:
  NG_PORTABLE static float through_logistic(float target, float output) {
    return (target - output) * output * (1 - output);
  }

  NG_PORTABLE float fit(int slot, const CenterBox& wanted) {
    const float* anchor = this->in_.parameters[0] + 2L * (slot % op_.head.anchors);
    const CenterBox box = op_.match_anchors ? CenterBox{0, 0, anchor[0] / static_cast<float>(this->grid_.width),
                                                        anchor[1] / static_cast<float>(this->grid_.height)}
                                            : this->outputs(slot).box({});
    return this->concentric(box.width, box.height, wanted).iou();
  }

  NG_PORTABLE void pull_box(int slot, const CenterBox& target, float weight) {
    const auto out = this->outputs(slot);
    this->delta(slot, 0) = weight * through_logistic(target.x, logistic(out.field(0)));
    this->delta(slot, 1) = weight * through_logistic(target.y, logistic(out.field(1)));
    this->delta(slot, 2) = weight * (logf(target.width) - out.field(2));
    this->delta(slot, 3) = weight * (logf(target.height) - out.field(3));
  }

  const RegionLoss& op_;
};

/// A slot is a class.
template <class Reader>
class ClassImageLoss : public ImageLoss<Reader> {
 public:
  NG_PORTABLE ClassImageLoss(const ClassLoss& op, const LossOperands<Reader>& in)
      : ImageLoss<Reader>(op, in), op_(op) {}

  NG_PORTABLE int slots() const { return static_cast<int>(elements(this->in_.input.shape())); }
  NG_PORTABLE void begin(int /*slot*/) {}
  NG_PORTABLE void apply_truths(Part /*part*/, LossSums& /*sums*/) {}

  NG_PORTABLE void finish(int k, LossSums& sums) {
    const float others = op_.label_smoothing / static_cast<float>(greater(slots() - 1, 1));
    const float truth = k == this->truth_class(0) ? 1 - op_.label_smoothing : others;
    const float output = read_flat(this->in_.input, k);
    this->in_.delta[k] = op_.scale * (truth - output);
    // A probability that has rounded to zero is a large loss, and no sign of divergence.
    const float entropy = truth > 0 ? -logf(greater(output, FLT_MIN)) : 0;
    sums[LossSums::cost] += op_.cross_entropy ? entropy : square(truth - output);
  }

 private:
  const ClassLoss& op_;
};

template <class Reader>
NG_PORTABLE YoloImageLoss<Reader> image_loss(const YoloLoss& op, const LossOperands<Reader>& in) {
  return {op, in};
}

template <class Reader>
NG_PORTABLE RegionImageLoss<Reader> image_loss(const RegionLoss& op, const LossOperands<Reader>& in) {
  return {op, in};
}

template <class Reader>
NG_PORTABLE ClassImageLoss<Reader> image_loss(const ClassLoss& op, const LossOperands<Reader>& in) {
  return {op, in};
}

}  // namespace nightglass::ops
