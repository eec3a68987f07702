#include "backend/cuda/tiling.h"

#include <algorithm>
#include <limits>
#include <span>

namespace nightglass::cuda {

Tiling choose_tiling(const Product& product, const Capabilities& card, bool may_split) {
  const bool half = product.type == ElementType::float16;
  const std::span<const Tile> tiles = half ? std::span<const Tile>(kHalfTiles) : kFloatTiles;
  Tiling best{tiles.front()};
  double least = std::numeric_limits<double>::infinity();
  for (const Tile tile : tiles) {
    for (int splits = 1; splits <= (may_split ? std::min(kMaxSplits, product.steps) : 1); splits *= 2) {
      const int stages = std::clamp(static_cast<int>(card.shared_bytes / 2 / tile.stage_bytes()), 2, 4);
      const Tiling tiling{tile, splits, stages};
      if (tiling.shared_bytes(product.steps, product.residual ? element_bytes(product.type) : 0) > card.shared_bytes)
        continue;
      const long blocks =
          1L * ceil_div(product.rows, tile.rows) * ceil_div(product.columns, tile.columns) * product.groups * splits;
      if (splits > 1 && blocks > 2L * card.multiprocessors) continue;
      const double step = half ? tile.stage_bytes() / 45.0 : tile.rows * tile.columns * 0.35;
      const double waves = static_cast<double>(ceil_div(blocks, card.multiprocessors));
      const double time =
          waves * (ceil_div(product.steps, splits) * step + tile.rows * tile.columns / 10.0) + (splits > 1 ? 1500 : 0);
      if (time < least) {
        least = time;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace nightglass::cuda
