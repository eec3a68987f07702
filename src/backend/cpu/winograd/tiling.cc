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

Tiling Tiling::of(const ops::Convolution& op, const Shape& input) {
  // Transforming a vector costs about as much as multiplying it with so many filters, and evaluating a weight as much
  // as using it on so many tiles.
  constexpr double kTransformCost = 7;
  constexpr double kEvaluationCost = 2.5;
  const double transforms = kTransformCost / input.channels + kTransformCost / op.filters;
  const Size size = unpooled_size(op, input);
  const int unit = op.epilogue.pool ? 2 : 1;
  std::vector<Tiling> tilings;
  for (const Axis& down : ways_to_cut(size.height, op.stride.height, unit)) {
    for (const Axis& across : ways_to_cut(size.width, op.stride.width, unit)) {
      tilings.push_back(
          {down, across,
           (1 + transforms) * down.products() * across.products() + kEvaluationCost * down.points() * across.points()});
    }
  }
  return std::ranges::min(tilings, {}, &Tiling::cost);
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
