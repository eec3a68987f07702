#pragma once

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/convolution.h"

// How the blocks of a grid divide a GEMM among them.
namespace nightglass::cuda {

/// Blocks are numbered by row tile, then group, then column tile, then split.
struct GemmJob : ConvolutionJob {
  Divisor splits;
  Divisor column_tiles;
  Divisor groups;
  int group_channels;
  int stages;

  GemmJob(const ConvolutionJob& job, const Tiling& tiling)
      : ConvolutionJob(job),
        splits(tiling.splits),
        column_tiles(ceil_div(job.group_filters, tiling.tile.columns)),
        groups(job.op.groups),
        group_channels(job.input.shape.channels / job.op.groups),
        stages(tiling.stages) {}

  Grid grid(const Tiling& tiling) const {
    return {.blocks = dim3(ceil_div(rows, tiling.tile.rows) * op.groups * column_tiles.value() * tiling.splits),
            .threads = tiling.tile.threads(),
            .shared_bytes = tiling.shared_bytes(order.steps()),
            .cluster = partial_sums == nullptr ? tiling.splits : 1};
  }
};

/// Calls `body(rows, columns)` with the sides of `tile`, which is one of kTiles, as std::integral_constant.
template <const auto& kTiles, std::size_t kIndex = 0, class Body>
void with_tile(Tile tile, const Body& body) {
  constexpr Tile kTile = kTiles[kIndex];
  if constexpr (kIndex + 1 < kTiles.size()) {
    if (tile != kTile) return with_tile<kTiles, kIndex + 1>(tile, body);
  }
  body(std::integral_constant<int, kTile.rows>(), std::integral_constant<int, kTile.columns>());
}

/// One block's share of the GEMM.
struct Share {
  int split;
  int first_row;
  int first_channel;
  int first_filter;
  int filters;  ///< From the first to the end of the group.
  int first_step;
  int steps;
};

NG_DEVICE Share share_of_block(const GemmJob& job, Tile tile) {
  const auto [tile_index, split] = job.splits.divide(static_cast<int>(blockIdx.x));
  const auto [rest, column_tile] = job.column_tiles.divide(tile_index);
  const auto [row_tile, group] = job.groups.divide(rest);
  const int first_step = job.splits.divide(split * job.order.steps()).quotient;
  return {.split = split,
          .first_row = row_tile * tile.rows,
          .first_channel = group * job.group_channels,
          .first_filter = group * job.group_filters + column_tile * tile.columns,
          .filters = job.group_filters - column_tile * tile.columns,
          .first_step = first_step,
          .steps = job.splits.divide((split + 1) * job.order.steps()).quotient - first_step};
}

NG_PORTABLE int padded_filters(const ConvolutionJob& job) {
  return job.op.groups * job.group_filters;
}

}  // namespace nightglass::cuda
