#pragma once

#include <vector>

#include "nightglass/image.h"

// Where the tiles of a large picture lie, for detection and for training alike.
namespace nightglass {

/// In pixels of the picture.
struct Tile {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
};

/// A pyramid of grids, each of which covers the picture with overlapping tiles. The first has tiles of about the
/// network's size, each further one has tiles about twice as large, and the last is the whole picture.
std::vector<std::vector<Tile>> tile_pyramid(Size picture, Size network);

}  // namespace nightglass
