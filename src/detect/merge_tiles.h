#pragma once

#include <span>
#include <vector>

#include "detect/tiles.h"

namespace nightglass {

/// What the network found in one tile, in the tile's own pixels. No names are needed.
struct TileResult {
  Tile tile{};
  std::vector<Detection> detections{};
};

/// One box for each object and class, in the picture's pixels, without names and in no particular order.
/// The last of `results` is that of the whole picture.
std::vector<Detection> merge_tiles(std::span<const TileResult> results, Size network, float nms);

}  // namespace nightglass
