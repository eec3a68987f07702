#include "detect/tiles.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace nightglass {
namespace {

/// The start and length of each tile along one axis. Tiles stretch or shrink a little, so that a whole number fits.
std::vector<std::pair<int, int>> tile_spans(int extent, double side) {
  // A small overlap is enough, since an object that every tile of one grid cuts is whole in a larger tile.
  constexpr double kOverlap = 0.15;
  const int count = std::max(1, static_cast<int>(std::lround((extent / side - kOverlap) / (1 - kOverlap))));
  const int length = std::min(extent, static_cast<int>(std::ceil(extent / (count - (count - 1) * kOverlap))));
  std::vector<std::pair<int, int>> spans{{0, length}};
  for (int i = 1; i < count; ++i) spans.emplace_back(std::int64_t{i} * (extent - length) / (count - 1), length);
  return spans;
}

}  // namespace

std::vector<std::vector<Tile>> tile_pyramid(Size picture, Size network) {
  constexpr double kGrowth = 2.25;  // a little over 2, which pays for the overlap
  std::vector<std::vector<Tile>> grids;
  for (double scale = 1; grids.empty() || grids.back().size() > 1; scale *= kGrowth) {
    const auto columns = tile_spans(picture.width, scale * network.width);
    const auto rows = tile_spans(picture.height, scale * network.height);
    if (scale > 1 && columns.size() * rows.size() == 2) continue;  // hardly better than the whole picture
    std::vector<Tile>& grid = grids.emplace_back();
    for (const auto& [top, height] : rows) {
      for (const auto& [left, width] : columns) grid.push_back({left, top, width, height});
    }
  }
  return grids;
}

}  // namespace nightglass
