#include "backend/opencl/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace nightglass::opencl {
namespace {

// The efficiencies, and the constants of the cost, are fitted to timings of YOLO's layers on an H200. Larger tiles were
// no faster there.
constexpr std::array kGpuTiles{
    Tile{16, 8, 2, 2, 16, 0.60},  // 128 x 64
    Tile{8, 16, 2, 1, 16, 0.56},  // 64 x 64
    Tile{16, 8, 2, 1, 16, 0.50},  // 128 x 32
    Tile{8, 8, 1, 1, 16, 0.43},   // 32 x 32
    Tile{16, 4, 1, 1, 16, 0.37},  // 64 x 16
};
/// Compiling takes a processor longer than a second shape would save.
constexpr Tile kCpuTile{8, 4, 2, 2, 16, 1};
/// Any device can run this.
constexpr Tile kLeastTile{1, 1, 1, 1, 4, 1};

/// In the time of one multiply-add of a unit at its peak.
double cost_of(const Traits& traits, const Tile& tile, const Gemm& gemm, int slice_terms) {
  constexpr double kTermsOfEpilogue = 60;
  constexpr double kItemsToFillUnit = 230;
  constexpr double kLaunch = 1'500'000;
  constexpr double kSliceValue = 35;

  const int slices = ceil_div(gemm.terms, slice_terms);
  const auto groups_on_unit = static_cast<double>(ceil_div(tile.count_in(gemm) * slices, traits.units));
  const double group_effort = 1.0 * tile.rows() * tile.columns() * (slice_terms + kTermsOfEpilogue);
  const double fill = traits.is_cpu ? 1 : std::sqrt(std::min(1.0, groups_on_unit * tile.items() / kItemsToFillUnit));
  const double values = 1.0 * gemm.op.groups * gemm.rows * gemm.columns * slices;
  const double cost = groups_on_unit * group_effort / (tile.efficiency * fill) +
                      (slices > 1 ? kLaunch + kSliceValue * values / traits.units : 0);
  // A launch can be cut between work-groups, and not inside one.
  return cost * std::max(1.0, group_effort * traits.units / traits.launch_effort);
}

}  // namespace

std::vector<Tile> tiles_for(const Traits& traits) {
  std::vector<Tile> tiles = traits.is_cpu ? std::vector{kCpuTile} : std::vector(kGpuTiles.begin(), kGpuTiles.end());
  std::erase_if(tiles, [&](const Tile& tile) {
    // A device's largest work-group leaves each item the fewest registers, so items with many sums stay well below it.
    const int sums = tile.row_quads * tile.column_quads;
    return tile.items() * (traits.is_cpu ? 1 : sums) > traits.most_group_items ||
           tile.local_bytes() > traits.local_bytes;
  });
  if (tiles.empty()) tiles.push_back(kLeastTile);
  return tiles;
}

std::size_t slice_bytes(const Gemm& gemm) {
  return sizeof(float) * gemm.op.groups * round_up(gemm.rows, kQuad) * round_up(gemm.columns, kQuad);
}

Tiling choose_tiling(const Traits& traits, std::span<const Tile> tiles, const Gemm& gemm, std::size_t most_bytes) {
  constexpr std::size_t kMostSlices = 1024;
  const auto most_slices = static_cast<int>(std::clamp<std::size_t>(most_bytes / slice_bytes(gemm), 1, kMostSlices));
  Tiling best;
  double least = HUGE_VAL;
  for (int slices = 1; slices <= std::min(most_slices, ceil_div(gemm.terms, kPanel)); slices += 1 + slices / 6) {
    const int slice_terms = round_up(ceil_div(gemm.terms, slices), kPanel);
    for (std::size_t i = 0; i < tiles.size(); ++i) {
      const double cost = cost_of(traits, tiles[i], gemm, slice_terms);
      if (cost >= least) continue;
      least = cost;
      best = {i, slice_terms};
    }
  }
  return best;
}

}  // namespace nightglass::opencl
