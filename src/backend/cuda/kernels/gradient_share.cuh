#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/weight_gradient.h"

// What the kernels of the weight gradient have in common.
namespace nightglass::cuda {

/// One block's share of the gradient. Blocks with the same positions are neighbours, and so meet in the cache.
struct GradientShare {
  int split;
  int bundle;
  int column_tile;
  int first_filter;  ///< In the bundle.
  int first_stage;
  int stages;

  NG_DEVICE GradientShare(const GradientJob& job, int tile_filters, std::int64_t all_stages) {
    const auto block = static_cast<int>(blockIdx.x);
    column_tile = block % job.column_tiles;
    first_filter = block / job.column_tiles % job.filter_tiles * tile_filters;
    bundle = block / (job.column_tiles * job.filter_tiles) % job.op.groups;
    split = block / (job.column_tiles * job.filter_tiles * job.op.groups);
    first_stage = static_cast<int>(all_stages * split / job.splits);
    stages = static_cast<int>(all_stages * (split + 1) / job.splits) - first_stage;
  }

  /// Stores sums by their column and filter in the tile, whose columns are those from `first` up to `end`.
  NG_DEVICE auto writer(const GradientJob& job, int first, int end) const {
    const std::int64_t length = job.columns();
    float* corner = job.partial_sums + ((split * job.op.groups + bundle) * job.group_filters + first_filter) * length;
    return [=, filters = job.group_filters - first_filter](int column, int filter, float sum) {
      if (first + column < end && filter < filters) corner[filter * length + first + column] = sum;
    };
  }
};

/// An mma instruction's 16x8 result, as (column, filter, sum).
template <class Visit>
NG_DEVICE void visit_fragment(int column, int filter, const float* fragment, const Visit& visit) {
  const int lane = thread_index() % kWarp;
#pragma unroll
  for (int i = 0; i < 4; ++i) visit(column + lane / 4 + i / 2 * 8, filter + lane % 4 * 2 + i % 2, fragment[i]);
}

}  // namespace nightglass::cuda
