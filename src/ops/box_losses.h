#pragma once

#include <cmath>

#include "ops/box.h"
#include "ops/training.h"

// Overlaps of a predicted box with a true one, and the deltas that Darknet derives from them. Those are not the
// gradients of the published losses, but the rates and normalisers in every cfg file are tuned to them.
namespace nightglass::ops {

struct BoxDelta {
  float x = 0;
  float y = 0;
  float width = 0;
  float height = 0;
};

class BoxPair {
 public:
  NG_PORTABLE BoxPair(const CenterBox& predicted, const CenterBox& truth)
      : predicted_(predicted),
        truth_(truth),
        across_(predicted.x, predicted.width, truth.x, truth.width),
        down_(predicted.y, predicted.height, truth.y, truth.height),
        areas_(predicted.width * predicted.height + truth.width * truth.height) {}

  NG_PORTABLE float iou() const { return apart() ? 0 : shared() / joined(); }

  NG_PORTABLE float giou() const {
    const float outer = across_.outer * down_.outer;
    return outer == 0 ? iou() : iou() - (outer - (apart() ? areas_ : joined())) / outer;
  }

  /// For boxes with the same centre, which have no distance term.
  NG_PORTABLE float concentric(Overlap kind) const {
    if (kind == Overlap::giou) return giou();
    return kind == Overlap::ciou ? iou() - aspect_weight(iou()) * aspect_term() : iou();
  }

  NG_PORTABLE BoxDelta delta(Overlap kind) const {
    const Edges sideways = edge_deltas(kind, across_, down_, predicted_.height);
    const Edges upright = edge_deltas(kind, down_, across_, predicted_.width);
    BoxDelta result{sideways.low + sideways.high, upright.low + upright.high, sideways.high - sideways.low,
                    upright.high - upright.low};
    if (kind == Overlap::iou || kind == Overlap::giou) return result;

    if (apart()) result = {};
    const float dx = truth_.x - predicted_.x;
    const float dy = truth_.y - predicted_.y;
    const float diagonal = across_.outer * across_.outer + down_.outer * down_.outer;
    const float pull = (dx * dx + dy * dy) / (diagonal * diagonal);
    result.x += 2 * dx / diagonal - 2 * across_.outer * (across_.high_outside - across_.low_outside) * pull;
    result.y += 2 * dy / diagonal - 2 * down_.outer * (down_.high_outside - down_.low_outside) * pull;
    result.width += across_.outer * (across_.high_outside + across_.low_outside) * pull;
    result.height += down_.outer * (down_.high_outside + down_.low_outside) * pull;
    if (kind == Overlap::ciou) {
      const float turn = aspect_weight(shared() / joined()) * 8 * aspect_angle() / kPiSquared;
      result.width += turn * predicted_.height;
      result.height -= turn * predicted_.width;
    }
    return result;
  }

 private:
  static constexpr float kPiSquared = 9.8696044F;

  /// The boxes along one axis. The flags are 1 if the prediction's edge lies inside, or outside, the truth's.
  struct Axis {
    float shared;  ///< Negative for a gap.
    float outer;
    float low_inside;
    float high_inside;
    float low_outside;
    float high_outside;

    NG_PORTABLE Axis(float centre, float size, float true_centre, float true_size) {
      const float low = centre - size / 2;
      const float high = centre + size / 2;
      const float true_low = true_centre - true_size / 2;
      const float true_high = true_centre + true_size / 2;
      shared = lesser(high, true_high) - greater(low, true_low);
      outer = greater(high, true_high) - lesser(low, true_low);
      low_inside = low > true_low ? 1 : 0;
      high_inside = high < true_high ? 1 : 0;
      low_outside = low < true_low ? 1 : 0;
      high_outside = high > true_high ? 1 : 0;
    }
  };

  struct Edges {
    float low;
    float high;
  };

  NG_PORTABLE bool apart() const { return !(across_.shared > 0 && down_.shared > 0); }
  /// Not clamped at zero.
  NG_PORTABLE float shared() const { return across_.shared * down_.shared; }
  NG_PORTABLE float joined() const { return areas_ - shared(); }

  NG_PORTABLE float aspect_angle() const {
    return atanf(truth_.width / truth_.height) - atanf(predicted_.width / predicted_.height);
  }
  NG_PORTABLE float aspect_term() const { return 4 * aspect_angle() * aspect_angle() / kPiSquared; }
  NG_PORTABLE float aspect_weight(float overlap) const { return aspect_term() / (1 - overlap + aspect_term() + 1e-6F); }

  NG_PORTABLE Edges edge_deltas(Overlap kind, const Axis& own, const Axis& other, float edge_length) const {
    const auto edge = [&](float outwards, float inside, float outside) {
      const float shared_slope = outwards * other.shared * inside;
      const float joined_slope = outwards * edge_length - shared_slope;
      const float iou_slope =
          joined() > 0 ? (joined() * shared_slope - shared() * joined_slope) / (joined() * joined()) : 0;
      if (kind != Overlap::giou) return iou_slope;
      const float outer = own.outer * other.outer;
      const float outer_slope = (outer * joined_slope - joined() * outwards * other.outer * outside) / (outer * outer);
      return apart() ? outer_slope : iou_slope + outer_slope;
    };
    return {edge(-1, own.low_inside, own.low_outside), edge(1, own.high_inside, own.high_outside)};
  }

  CenterBox predicted_;
  CenterBox truth_;
  Axis across_;
  Axis down_;
  float areas_;
};

}  // namespace nightglass::ops
