#include "eval/thresholds.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace nightglass {
namespace {

/// A threshold that lets `kept` pass and not `dropped`: near their middle, with as few decimals as will do.
float threshold_between(float dropped, float kept) {
  const double middle = (double{dropped} + kept) / 2;
  for (const double scale : {1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7}) {
    const auto rounded = static_cast<float>(std::round(middle * scale) / scale);
    if (rounded > dropped && rounded < kept) return rounded;
  }
  return dropped;
}

float step_threshold(int step) {
  return static_cast<float>(step) / 100;
}

}  // namespace

ThresholdSweep::ThresholdSweep(std::vector<float> right, std::size_t truths, float least_score)
    : right_(std::move(right)), truths_(truths), least_score_(least_score), gaps_(right_.size() + 1) {
  std::ranges::sort(right_, std::greater());
}

void ThresholdSweep::add_wrong(float score) {
  Gap& gap = gaps_[std::ranges::lower_bound(right_, score, std::greater()) - right_.begin()];
  ++gap.count;
  gap.highest = std::max(gap.highest, score);

  // The product may round to either side of a step.
  auto step = static_cast<int>(std::min(score * kSteps + 1, kSteps - 1.F));
  while (step > 0 && score <= step_threshold(step)) --step;
  ++wrong_by_step_[step];
}

OperatingPoint ThresholdSweep::point(float threshold, std::size_t right, std::size_t wrong) const {
  const auto share = [](std::size_t part, std::size_t whole) {
    return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
  };
  return {threshold, share(right, right + wrong), share(right, truths_), share(2 * right, right + wrong + truths_)};
}

std::optional<OperatingPoint> ThresholdSweep::best() const {
  std::optional<OperatingPoint> found;
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < right_.size(); ++i) {
    wrong += gaps_[i].count;
    const float next = std::max(i + 1 < right_.size() ? right_[i + 1] : least_score_, gaps_[i + 1].highest);
    if (next == right_[i]) continue;  // no threshold parts equal scores
    const OperatingPoint here = point(0, i + 1, wrong);
    if (!found || here.f1 > found->f1) found = point(threshold_between(next, right_[i]), i + 1, wrong);
  }
  return found;
}

std::vector<OperatingPoint> ThresholdSweep::curve() const {
  std::vector<OperatingPoint> points(kSteps - 1);
  std::size_t wrong = 0;
  for (int step = kSteps - 1; step > 0; --step) {
    wrong += wrong_by_step_[step];
    const float threshold = step_threshold(step);
    const std::size_t right = std::ranges::lower_bound(right_, threshold, std::greater()) - right_.begin();
    points[step - 1] = point(threshold, right, wrong);
  }
  return points;
}

}  // namespace nightglass
