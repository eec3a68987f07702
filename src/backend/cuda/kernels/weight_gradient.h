#pragma once

#include <cuda.h>

#include "backend/cuda/kernels/convolution.h"

// The gradient of a convolution's weights is a GEMM too, whose sum runs over the window's positions. Both operands come
// as panels of a few positions by one step's bytes: the gathered input, and the delta. Blocks split the positions, and
// a second kernel adds their parts.
namespace nightglass::cuda {

/// Its `output` is the delta. Its groups are bundles of the convolution's own, of which the last may be short.
struct GradientJob : ConvolutionJob {
  int splits = 1;  ///< Blocks that share a tile's sum. `partial_sums` is [split][filter][column].
  int column_tiles = 1;
  int filter_tiles = 1;
  int chunk_channels = kBlock;
  int bundle_channels = 0;
  int joined_groups = 1;

  /// A column is a place in the `order`.
  NG_PORTABLE int columns() const { return order.chunks * chunk_channels; }
  int tiles() const { return op.groups * filter_tiles * column_tiles; }
};

/// Adds the parts to the kernel's delta, which is in Darknet's order. `op` is the convolution itself.
void launch_gradient_totals(const Stream& stream, const GradientJob& job, const ops::Convolution& op, float* delta);

/// The part of the gradient that a thread block computes, on any GPU.
struct GradientTile {
  static constexpr int kThreads = 256;
  static constexpr int kPositions = kThreads / kStepChunks;  ///< Of a stage.
  static constexpr int kPanelBytes = kPositions * kStepBytes;
  static constexpr int kInputPanels = 4;

  int delta_panels = 1;
  int stages = 2;

  NG_PORTABLE constexpr int stage_bytes() const { return (kInputPanels + delta_panels) * kPanelBytes; }
  /// How many blocks a multiprocessor's registers hold.
  NG_PORTABLE constexpr int blocks(std::size_t element_bytes) const {
    return delta_panels > 1 && element_bytes < sizeof(float) ? 1 : 2;
  }
};

void launch_tiled_gradient(const Stream& stream, ElementType type, const GradientJob& job, const GradientTile& tile);

/// The same for Hopper, in bf16. The columns are cut into sections, and each section into tiles.
struct HopperGradientTile {
  static constexpr int kWarpGroups = 3;
  static constexpr int kPanelColumns = kStepChunks * kBlock;
  static constexpr int kPatchSide = 8;
  static constexpr int kBarrierBytes = 2 * kMaxStages * sizeof(std::uint64_t);

  int filters = 64;  ///< 64 or 128.
  int panels = 1;    ///< Of the input.
  /// 0 if each tap is gathered by itself (im2col), and all columns are one section. Else a stage is a square of
  /// positions, whose input is copied once and has this side, and a section is one run of channels.
  int patch_side = 0;
  int section_columns = 0;
  int section_tiles = 1;
  int run_bytes = kStepBytes;  ///< Of a pixel in one copy.
  int positions = 64;          ///< Of a stage.
  int stages = 2;

  /// As many as a warp group's registers hold.
  static constexpr int group_panels(int filters) { return filters == 64 ? 3 : 2; }

  NG_PORTABLE int panel_bytes() const { return positions * kStepBytes; }
  NG_PORTABLE int patch_bytes() const { return patch_side * patch_side * run_bytes; }
  NG_PORTABLE int input_bytes() const {
    return patch_side > 0 ? round_up(patch_bytes(), kStepChunks * kStepBytes) : panels * panel_bytes();
  }
  NG_PORTABLE int stage_bytes() const { return input_bytes() + filters / kPanelColumns * panel_bytes(); }
};

struct HopperGradientJob {
  CUtensorMap input_map;
  CUtensorMap delta_map;
  GradientJob gradient;
  HopperGradientTile tile;
  int all_stages = 0;
  Divisor image_patches;
  Divisor row_patches;
};

void launch_hopper_gradient(const Stream& stream, const HopperGradientJob& job);

/// The same for a bf16 input in thin blocks. A chunk is here one tap.
struct FirstLayerGradientTile {
  static constexpr int kTaps = 12;
  static constexpr int kFilters = 32;
  static constexpr int kThreads = 256;  ///< Each has one position at a time.
  static constexpr int kBlocks = 2;     ///< On a multiprocessor.
};

void launch_first_layer_gradient(const Stream& stream, const GradientJob& job);

}  // namespace nightglass::cuda
