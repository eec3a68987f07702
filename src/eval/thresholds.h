#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "nightglass/error_analysis.h"

namespace nightglass {

/// Precision, recall and F1 at every threshold. F1 peaks just below the score of a right detection, so the many wrong
/// ones are only counted between those, and neither kept nor sorted.
class ThresholdSweep {
 public:
  /// `right` has the scores of the detections that found a truth. All scores are above `least_score`.
  ThresholdSweep(std::vector<float> right, std::size_t truths, float least_score);

  void add_wrong(float score);

  /// The best F1, and of equal ones that with the fewest detections. None if no detection is right.
  std::optional<OperatingPoint> best() const;
  /// At the thresholds 0.01, 0.02, ... 0.99.
  std::vector<OperatingPoint> curve() const;

 private:
  static constexpr int kSteps = 100;

  /// The wrong detections between two right ones.
  struct Gap {
    std::size_t count = 0;
    float highest = 0;
  };

  OperatingPoint point(float threshold, std::size_t right, std::size_t wrong) const;

  std::vector<float> right_;  // falling
  std::size_t truths_;
  float least_score_;
  std::vector<Gap> gaps_;                            // gap i lies below right_[i - 1], down to and with right_[i]
  std::array<std::size_t, kSteps> wrong_by_step_{};  // under the highest step of the curve that each is above
};

}  // namespace nightglass
