#include "quantize/ranges.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace nightglass::calibration {

void ChannelRanges::add(std::span<const float> values) {
  for (; !values.empty(); values = values.subspan(lowest.size())) {
    for (std::size_t c = 0; c < lowest.size(); ++c) {
      lowest[c] = std::min(lowest[c], values[c]);
      highest[c] = std::max(highest[c], values[c]);
    }
  }
}

void Histogram::include(float lowest, float highest) {
  lowest_ = std::min(lowest_, lowest);
  highest_ = std::max(highest_, highest);
}

void Histogram::add(std::span<const float> values, std::span<const float> weights) {
  bins_.resize(kBins);
  const float bins_per_unit = kBins / (highest_ - lowest_);
  for (; !values.empty(); values = values.subspan(weights.size())) {
    for (std::size_t c = 0; c < weights.size(); ++c) {
      const float place = (values[c] - lowest_) * bins_per_unit;
      const int bin = static_cast<int>(place > 0 ? std::min(place, kBins - 1.F) : 0);
      bins_[bin] += values[c] != 0 ? weights[c] : 0;  // zero is exact in any range
    }
  }
}

double Histogram::squared_error(float low, float high) const {
  // The largest values lie on objects, where an error costs more than on the background.
  constexpr double kClippingWeight = 2;
  const double step = (high - low) / 255.0;
  double sum = 0;
  for (std::size_t bin = 0; bin < bins_.size(); ++bin) {
    const double value = lowest_ + (static_cast<double>(bin) + 0.5) * (highest_ - lowest_) / kBins;
    const double clipped = std::max({0.0, low - value, value - high});
    sum += bins_[bin] * (step * step / 12 + kClippingWeight * clipped * clipped);
  }
  return sum;
}

ops::Quantization Histogram::best_quantization(float headroom) const {
  constexpr int kCandidates = 48;
  constexpr float kShrink = 0.95F;
  float low = lowest_;
  float high = highest_;
  // The error is convex in each end, and the two barely depend on each other.
  for (float* end : {&high, &low, &high, &low}) {
    for (int i = 0; i < kCandidates; ++i) {
      const double error = squared_error(low, high);
      const float before = std::exchange(*end, *end * kShrink);
      if (squared_error(low, high) < error) continue;
      *end = before;
      break;
    }
  }
  const float scale = (high - low) * headroom / 255;
  if (!std::isnormal(scale)) return {};  // only zeros were seen, or an overflow
  return {scale, static_cast<int>(std::lround(255 * -low / (high - low)))};
}

}  // namespace nightglass::calibration
