#pragma once

#include <span>
#include <vector>

#include "ops/quantization.h"

namespace nightglass::calibration {

/// Of each channel of a convolution's input. Values come as [pixel][channel].
struct ChannelRanges {
  std::vector<float> lowest;   ///< At most 0.
  std::vector<float> highest;  ///< At least 0.

  explicit ChannelRanges(int channels) : lowest(channels), highest(channels) {}
  void add(std::span<const float> values);
};

/// The values of the tensors that share one Quantization.
class Histogram {
 public:
  /// Before any values are added.
  void include(float lowest, float highest);
  /// `weights` says how much an error counts in each channel.
  void add(std::span<const float> values, std::span<const float> weights);
  /// The range with the least squared error, from rounding and from clipping together, widened by `headroom`.
  ops::Quantization best_quantization(float headroom) const;

 private:
  static constexpr int kBins = 2048;

  double squared_error(float low, float high) const;

  float lowest_ = 0;
  float highest_ = 0;
  std::vector<double> bins_{};
};

}  // namespace nightglass::calibration
