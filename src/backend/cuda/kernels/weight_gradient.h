#pragma once

#include "backend/cuda/kernels/convolution.h"

// The gradient of a convolution's weights is a GEMM too, whose sum runs over the window's positions. Both
// operands come as panels of a few positions by one step's bytes: the gathered input, and the delta.
namespace nightglass::cuda {

/// The part of the gradient that a thread block computes.
struct GradientTile {
  static constexpr int kThreads = 256;
  static constexpr int kPositions = kThreads / kStepChunks;  ///< Of a stage.
  static constexpr int kPanelBytes = kPositions * kStepBytes;
  static constexpr int kInputPanels = 4;

  int delta_panels = 1;

  NG_PORTABLE constexpr int stage_bytes() const { return (kInputPanels + delta_panels) * kPanelBytes; }
  /// How many blocks a multiprocessor's registers hold.
  NG_PORTABLE constexpr int blocks(std::size_t element_bytes) const {
    return delta_panels > 1 && element_bytes < sizeof(float) ? 1 : 2;
  }
};

/// Its `output` is the delta. Its groups are bundles of the convolution's own, of which the last may be short.
struct GradientJob : ConvolutionJob {
  GradientTile tile;
  bool hopper = false;
  int stages = 2;
  int splits = 1;  ///< Blocks that share a tile's sum. `partial_sums` is [split][filter][place in the order].
  int column_tiles = 1;
  int filter_tiles = 1;
  int bundle_channels = 0;
  int joined_groups = 1;
  Divisor own_channels;  ///< Of one of the convolution's own groups.
  Divisor own_filters;
  Divisor taps;
  float* kernel_delta = nullptr;  ///< Added to, in Darknet's order.

  int tiles() const { return op.groups * filter_tiles * column_tiles; }
};

void launch_weight_gradient(const Stream& stream, ElementType type, const GradientJob& job);

}  // namespace nightglass::cuda
