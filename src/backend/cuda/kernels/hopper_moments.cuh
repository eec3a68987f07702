#pragma once

#include "backend/cuda/kernels/gemm.cuh"
#include "backend/cuda/kernels/hopper_block.cuh"

namespace nightglass::cuda {

/// A warp's part of `HopperConvolution::moments`. Only one thread adds to each number, so their order is fixed.
class Moments {
 public:
  NG_DEVICE Moments(const HopperJob& job, const BlockShare& share, int warp_group, int warp)
      : filters_(share.filters), squares_(padded_filters(job)) {
    const int part = (share.row_block * job.tiling.warp_groups + warp_group) * 4 + warp;
    own_ = job.moments + (2 * part * squares_ + share.first_filter + own_column());
  }

  NG_DEVICE void clear(int panels) const {
    for (int first = 0; first < panels * kPanelColumns && first + own_column() < filters_; first += kPanelColumns)
      own_[first] = own_[squares_ + first] = 0;
  }

  /// Each thread brings the sums of its block of the panel.
  NG_DEVICE void add(int panel, const Block& values, const Block& squares) const {
    const float sums[] = {sum_over_quads(values), sum_over_quads(squares)};
    if (panel * kPanelColumns + own_column() >= filters_) return;
    atomicAdd(own_ + panel * kPanelColumns, sums[0]);
    atomicAdd(own_ + squares_ + panel * kPanelColumns, sums[1]);
  }

 private:
  /// Of each panel.
  static NG_DEVICE int own_column() { return thread_index() % 4 * kBlock + thread_index() % kWarp / 4; }

  /// The sum of one of a block's values over the eight quads, each of which gets another. They trade halves.
  static NG_DEVICE float sum_over_quads(Block block) {
#pragma unroll
    for (int half = kBlock / 2; half > 0; half /= 2) {
      const bool keeps_upper = (thread_index() & 4 * half) != 0;
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const float given = keeps_upper ? block[i] : block[half + i];
        block.values[i] = (keeps_upper ? block[half + i] : block[i]) + __shfl_xor_sync(kAllLanes, given, 4 * half);
      }
    }
    return block[0];
  }

  int filters_;
  int squares_;  // how far behind the sums they lie
  float* own_;
};

}  // namespace nightglass::cuda
