#pragma once

#include "onnx/builder.h"
#include "onnx/heads.h"

namespace nightglass::onnx {

/// So many of an image's best scores take part in suppression. It is the most that TensorRT's TopK gives.
inline constexpr int kMostCandidates = 3840;

struct Suppression {
  float overlap = 0;  ///< 0 keeps all.
  float distance_power = 0;
  int max_detections = 1;
};

/// Makes the scores 0 that `detect` would not take at `threshold`.
Value scores_above(const ops::Head& head, const Slots& slots, float threshold);

/// Adds the graph's outputs: what is left of the scores that are not 0, best first.
void output_detections(const Slots& slots, int classes, const Suppression& how);

}  // namespace nightglass::onnx
