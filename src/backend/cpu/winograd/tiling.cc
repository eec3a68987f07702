#include "backend/cpu/winograd/tiling.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "backend/cpu/convolution.h"

namespace nightglass::cpu::winograd {
namespace {

std::vector<Axis> ways_to_cut(int length, int stride, int unit) {
  std::vector<Axis> axes;
  for (int size = 1; size * unit <= largest_tile(stride); ++size)
    axes.push_back({stride, unit, Partition::of_count(length / unit, ceil_div(length / unit, size))});
  return axes;
}

}  // namespace

Tiling Tiling::of(const ops::Convolution& op, const Shape& input, int lanes) {
  // Transforming a vector costs about as much as multiplying it with so many filters, and evaluating a weight as much
  // as using it on so many tiles.
  constexpr double kTransformCost = 7;
  constexpr double kEvaluationCost = 2;
  const double transforms = kTransformCost / input.channels + kTransformCost / op.filters;
  const double padding =
      static_cast<double>(round_up(op.filters, kWinogradVectors * lanes)) / round_up(op.filters, lanes);
  const Size size = unpooled_size(op, input);
  const int unit = op.epilogue.pool ? 2 : 1;
  std::vector<Tiling> tilings;
  for (const Axis& down : ways_to_cut(size.height, op.stride.height, unit)) {
    for (const Axis& across : ways_to_cut(size.width, op.stride.width, unit)) {
      Tiling& tiling = tilings.emplace_back(Tiling{down, across, 0});
      const int evaluations = Partition(tiling.tiles(), tiling.run_tiles(input.channels)).count * tiling.points();
      tiling.cost =
          (padding + transforms) * down.products() * across.products() + padding * kEvaluationCost * evaluations;
    }
  }
  return std::ranges::min(tilings, {}, &Tiling::cost);
}

int Tiling::run_tiles(int channels) const {
  // The sums and one slab of input should fit the second-level cache, and each thread has a whole run's input.
  constexpr int kMostPoints = 3000;
  constexpr int kMostFloats = 1 << 20;
  const int fitting = std::min(kMostPoints, kMostFloats / channels) / points();
  return std::clamp(fitting, kTilePixels, TileRun::kMostTiles / 2);  // runs are only about as long as wanted
}

TileRun::TileRun(const Tiling& tiling, int first, int count)
    : common_points_{tiling.across.common_points(), tiling.down.common_points()} {
  const Size smallest{tiling.across.smallest(), tiling.down.smallest()};
  const auto kind_of = [&](Size size) {
    const bool is_wide = size.width > smallest.width;
    return size.height > smallest.height ? (is_wide ? kTallAndWide : kTall) : (is_wide ? kWide : kSmall);
  };
  for (int i = 0; i < count; ++i) {
    const int row = (first + i) / tiling.across.tiles.count;
    const int column = (first + i) % tiling.across.tiles.count;
    const Size size{tiling.across.size(column), tiling.down.size(row)};
    list_[i] = {tiling.down.first(row), tiling.across.first(column), size, starts_[kind_of(size) + 1]++};
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (WinogradTile& tile : std::span(list_).first(count)) tile.slot += starts_[kind_of(tile.size)];
}

TileRun::Slots TileRun::slots_at(int row, int column) const {
  const bool only_tall = row >= common_points_.height;
  const bool only_wide = column >= common_points_.width;
  const int first = starts_[only_wide ? kTallAndWide : kTall];
  return {first, starts_[only_tall ? kWide : only_wide ? kSmall : kKinds] - first};
}

}  // namespace nightglass::cpu::winograd
