#pragma once

#include <cstdint>

#include "nightglass/combined_nms.h"
#include "ops/box.h"

// The rules of combined NMS, for every device. A fused multiply-add would move overlaps across the threshold, so
// whatever calls `suppresses` is compiled with -ffp-contract=off or --fmad=false.
namespace nightglass::ops {

inline constexpr int kBoxCoordinates = 4;

/// One class of one box.
struct NmsCandidate {
  float score;
  std::int64_t position;  ///< class · boxes + box
};

/// Higher score, then lower class, then lower box.
NG_PORTABLE bool ranks_before(const NmsCandidate& a, const NmsCandidate& b) {
  return a.score != b.score ? a.score > b.score : a.position < b.position;
}

/// One call, with its arguments checked.
struct NmsJob {
  std::int64_t images = 0;
  std::int64_t boxes = 0;
  std::int64_t classes = 0;
  std::int64_t variants = 1;  ///< Of each box: 1, or one for each class.
  int rows = 0;
  int class_limit = 0;  ///< No more than `boxes` and `rows`, since more could not be returned.
  float iou_threshold = 0;
  float score_threshold = 0;
  bool clip = false;

  const float* coordinates = nullptr;
  const float* scores = nullptr;
  CombinedNmsOutputs out;

  /// [boxes][classes]
  NG_PORTABLE const float* scores_of(std::int64_t image) const { return scores + image * boxes * classes; }

  NG_PORTABLE bool admits(float score) const { return score > score_threshold; }

  NG_PORTABLE NmsCandidate candidate(float score, std::int64_t class_id, std::int64_t box) const {
    return {score, class_id * boxes + box};
  }
  NG_PORTABLE std::int64_t class_of(const NmsCandidate& candidate) const { return candidate.position / boxes; }

  NG_PORTABLE const float* box_of(std::int64_t image, std::int64_t class_id, const NmsCandidate& candidate) const {
    const std::int64_t box = image * boxes + (candidate.position - class_id * boxes);
    return coordinates + (box * variants + (variants == 1 ? 0 : class_id)) * kBoxCoordinates;
  }

  NG_PORTABLE void write_row(std::int64_t image, int row, const NmsCandidate& candidate) const {
    const std::int64_t at = image * rows + row;
    const std::int64_t class_id = class_of(candidate);
    const float* box = box_of(image, class_id, candidate);
    for (int i = 0; i < kBoxCoordinates; ++i) {
      // In this order, `greater` and `lesser` keep a NaN.
      out.boxes[at * kBoxCoordinates + i] = clip ? lesser(greater(box[i], 0.0F), 1.0F) : box[i];
    }
    out.scores[at] = candidate.score;
    out.classes[at] = static_cast<float>(class_id);
  }

  NG_PORTABLE void write_padding(std::int64_t image, int row) const {
    const std::int64_t at = image * rows + row;
    for (int i = 0; i < kBoxCoordinates; ++i) out.boxes[at * kBoxCoordinates + i] = 0;
    out.scores[at] = 0;
    out.classes[at] = 0;
  }
};

}  // namespace nightglass::ops
