#include "backend/opencl/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>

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
/// For tensor cores. Larger ones would need more stages than fit NVIDIA's 48 KiB of local memory.
constexpr std::array kMmaTiles{
    Tile{16, 8, 2, 2, 32, 0.51, 3},  // 128 x 64
    Tile{16, 8, 1, 2, 64, 0.50, 2},  // 64 x 64
    Tile{16, 8, 1, 1, 64, 0.41, 3},  // 64 x 32
    Tile{8, 8, 1, 1, 64, 0.39, 4},   // 32 x 32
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

/// Slices depend on the length of the sum alone, so that an image gets the same bits in any batch. They would seldom
/// pay for their second launch anyway.
Tiling choose_mma_tiling(const Traits& traits, std::span<const Tile> tiles, const Gemm& gemm, bool may_slice) {
  constexpr int kMostTerms = 8192;
  const int slice_terms =
      round_up(ceil_div(gemm.terms, may_slice ? ceil_div(gemm.terms, kMostTerms) : 1), kLongestStage);
  const auto cost = [&](const Tile& tile) { return cost_of(traits, tile, gemm, slice_terms); };
  return {static_cast<std::size_t>(std::ranges::min_element(tiles, {}, cost) - tiles.begin()), slice_terms};
}

std::vector<Tile> fitting(const Traits& traits, std::span<const Tile> tiles) {
  std::vector<Tile> result;
  std::ranges::copy_if(tiles, std::back_inserter(result), [&](const Tile& tile) {
    // A device's largest work-group leaves each item the fewest registers, so items with many sums stay well below it.
    const int sums = tile.row_quads * tile.column_quads;
    return tile.items() * (traits.is_cpu ? 1 : sums) <= traits.most_group_items &&
           tile.local_bytes() <= traits.local_bytes;
  });
  return result;
}

}  // namespace

std::vector<Tile> tiles_for(const Traits& traits, bool suits_mma) {
  std::vector<Tile> tiles;
  if (traits.mma_architecture != 0 && suits_mma) tiles = fitting(traits, kMmaTiles);
  if (tiles.empty()) tiles = traits.is_cpu ? fitting(traits, {&kCpuTile, 1}) : fitting(traits, kGpuTiles);
  if (tiles.empty()) tiles.push_back(kLeastTile);
  return tiles;
}

std::size_t slice_bytes(const Gemm& gemm) {
  return sizeof(float) * gemm.op.groups * round_up(gemm.rows, kQuad) * round_up(gemm.columns, kQuad);
}

Tiling choose_tiling(const Traits& traits, std::span<const Tile> tiles, const Gemm& gemm, std::size_t most_bytes) {
  if (tiles[0].on_tensor_cores()) return choose_mma_tiling(traits, tiles, gemm, most_bytes > 0);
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
