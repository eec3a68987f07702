#include "backend/cuda/tiling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace nightglass::cuda {
namespace {

/// Microseconds. They were fitted to the times of every tiling of 113 layers at batches from 1 to 32 on an H100, where
/// the tilings that they pick are within 6% of the best. Only their ratios matter.
struct Costs {
  double start;      ///< Of a block, up to its first copy.
  double latency;    ///< Of a copy.
  double load;       ///< A step of a 64x64 tile, into one multiprocessor.
  double multiply;   ///< The same on its arithmetic units.
  double cache;      ///< The same out of the second-level cache, when every multiprocessor reads.
  double epilogue;   ///< Of a 64x64 tile.
  double split;      ///< Meeting the other splits.
  double split_sum;  ///< Adding their 64x64 sums.
};

constexpr Costs kHalfCosts{2.0, 0.46, 0.27, 0.25, 0.17, 0.1, 0.16, 0.43};
constexpr Costs kFloatCosts{3.7, 1.1, 0.76, 0.95, 0.17, 0.48, 0.1, 0.4};
/// Without clusters, a split takes a second kernel.
constexpr double kSecondKernel = 3;
/// Splitting is for filling the GPU, which this many blocks on each multiprocessor do.
constexpr int kMostSplitBlocks = 3;

constexpr std::array kStageCounts{2, 3, 4, 6, kMaxStages};

class Estimator {
 public:
  Estimator(const Gemm& gemm, const Capabilities& gpu)
      : gemm_(gemm), gpu_(gpu), costs_(gemm.type == ElementType::float32 ? kFloatCosts : kHalfCosts) {}

  bool allows(const Tiling& tiling) const {
    if (shared_bytes(tiling) > gpu_.shared_bytes) return false;
    return tiling.splits == 1 ||
           (gemm_.steps >= 2 * tiling.splits && blocks(tiling) <= kMostSplitBlocks * gpu_.multiprocessors);
  }

  /// Three limits, which overlap in part: the latency of the waves of blocks, the work of the busiest multiprocessor,
  /// and the traffic through the cache.
  double time(const Tiling& tiling) const {
    const Tile tile = tiling.tile;
    const double area = tile.rows * tile.columns / (64.0 * 64);
    const double edge = (tile.rows + tile.columns) / (2.0 * 64);
    const int steps = ceil_div(gemm_.steps, tiling.splits);
    const double step = std::max(costs_.load * edge, costs_.multiply * area);
    double tail = costs_.epilogue * area / tiling.splits;
    if (tiling.splits > 1) tail += costs_.split + costs_.split_sum * area;

    // Large clusters leave some multiprocessors over.
    const double average = blocks(tiling) / gpu_.multiprocessors;
    const double busiest = std::ceil(gpu_.clusters && tiling.splits > 2 ? average * 8 / 7 : average);
    const double waves = std::ceil(busiest / resident_blocks(tiling));
    const int in_flight = gpu_.async_copies ? std::min(tiling.stages - 1, steps) : 1;
    const double alone = costs_.start + steps * std::max(step, costs_.latency / in_flight) + tail * 128 / tile.rows;
    const double work = (busiest + average) / 2 * (steps * step + tail);
    const double traffic = average * steps * edge * costs_.cache;
    return std::hypot(waves * alone, work, traffic) + (tiling.splits > 1 && !gpu_.clusters ? kSecondKernel : 0);
  }

 private:
  double blocks(const Tiling& tiling) const {
    const double row_tiles = ceil_div(gemm_.rows, tiling.tile.rows);
    return row_tiles * ceil_div(gemm_.columns, tiling.tile.columns) * gemm_.groups * tiling.splits;
  }

  std::size_t shared_bytes(const Tiling& tiling) const { return tiling.shared_bytes(gemm_.steps); }

  int resident_blocks(const Tiling& tiling) const {
    return std::min(gpu_.resident_blocks(shared_bytes(tiling)), tiling.tile.blocks());
  }

  const Gemm& gemm_;
  const Capabilities& gpu_;
  Costs costs_;
};

std::span<const Tile> tiles_for(const Gemm& gemm) {
  if (gemm.type == ElementType::float32) return kFloatTiles;
  return kHalfTiles;
}

}  // namespace

Tiling choose_tiling(const Gemm& gemm, const Capabilities& gpu, bool may_split) {
  const Estimator estimator(gemm, gpu);
  Tiling best{tiles_for(gemm).front()};
  double least = std::numeric_limits<double>::infinity();
  for (const Tile tile : tiles_for(gemm)) {
    for (int splits = 1; splits <= (may_split ? kMaxSplits : 1); splits *= 2) {
      for (const int stages : kStageCounts) {
        const Tiling tiling{tile, splits, stages};
        if (!estimator.allows(tiling)) continue;
        if (const double time = estimator.time(tiling); time < least) {
          least = time;
          best = tiling;
        }
      }
    }
  }
  return best;
}

int choose_stages(GradientTile& tile, ElementType type, const Capabilities& gpu) {
  const int least = gpu.async_copies ? 3 : 2;
  const int enough = gpu.async_copies ? 6 : 2;
  const auto stages_for = [&](int blocks) {
    return static_cast<int>(gpu.shared_bytes_for(blocks) / tile.stage_bytes());
  };
  const int most_blocks = tile.blocks(element_bytes(type));
  const int blocks = stages_for(most_blocks) >= least ? most_blocks : 1;
  tile.stages = std::min(stages_for(blocks), enough);
  return blocks;
}

}  // namespace nightglass::cuda
