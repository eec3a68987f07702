#pragma once

#include <algorithm>
#include <cstddef>

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/view.h"
#include "ops/training.h"

// Kernels in which a thread keeps to one block of channels, with its constants or its sums, and goes through the pixels
// of the whole batch. Sums are added in a fixed order.
namespace nightglass::cuda {

/// How the threads share a tensor. A thread block has `down` pixels of `across` blocks at a time, `kDepth` times over.
struct ChannelTiling {
  static constexpr int kThreads = 256;
  static constexpr int kDepth = 4;
  static constexpr int kMostAcross = 32;
  /// On a multiprocessor. The statistics need few registers, and twice as many of theirs fit.
  static constexpr int kBlocks = 2;

  int rows;
  int stripes;  ///< Of `across` blocks.
  int across;
  int down;
  int parts;  ///< The thread blocks of a stripe.

  ChannelTiling(int channels, int batch_rows, int resident_blocks)
      : rows(batch_rows),
        stripes(ceil_div(channels, kMostAcross * kBlock)),
        across(ceil_div(channels, stripes * kBlock)),
        down(kThreads / across),
        parts(std::clamp(resident_blocks / stripes, 1, ceil_div(rows, down * kDepth))) {}

  /// For two sums of each channel from each part.
  std::size_t scratch_bytes() const { return 2 * sizeof(float) * stripes * across * kBlock * parts; }
};

struct PerChannelTensors {
  ElementType type;
  ChannelTiling tiling;
  View input;
  View other;
  View output;
  float* scratch = nullptr;
  float* parameters[ops::kMostParameters] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
};

/// The end of BatchStatistics, from parts of the sums of the values and of their squares.
struct MomentTotals {
  const float* moments = nullptr;  ///< [part][2][channel], with the channels padded to whole blocks.
  int parts = 0;
  int channels = 0;
  int rows = 0;
  float* parameters[ops::kMostParameters] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
};

void launch_moment_totals(const Stream& stream, const MomentTotals& job);

void launch_per_channel(const Stream& stream, const ops::BatchStatistics& op, const PerChannelTensors& tensors);
/// It adds the second input, if there is one.
void launch_per_channel(const Stream& stream, const ops::BatchNorm& op, const PerChannelTensors& tensors);
void launch_per_channel(const Stream& stream, const ops::BatchNormSums& op, const PerChannelTensors& tensors);
void launch_per_channel(const Stream& stream, const ops::Gradient<ops::BatchNorm>& op,
                        const PerChannelTensors& tensors);
/// By channel, and with no second input of another shape.
void launch_per_channel(const Stream& stream, const ops::DeltaSums& op, const PerChannelTensors& tensors);

}  // namespace nightglass::cuda
