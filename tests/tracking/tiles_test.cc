// Tiles and their merging, with a perfect detector that reports what each tile shows of each object.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "detect/merge_tiles.h"

namespace nightglass {
namespace {

constexpr Size kTileNetwork{100, 80};

/// It sees nothing that is under 6 of the network's pixels across.
std::vector<Detection> merged_sightings(Size picture, const std::vector<Box>& objects) {
  std::vector<TileResult> results;
  for (const std::vector<Tile>& grid : tile_pyramid(picture, kTileNetwork)) {
    for (const Tile& tile : grid) {
      TileResult& result = results.emplace_back(TileResult{tile});
      const auto width = static_cast<float>(tile.width);
      for (const Box& object : objects) {
        const float x = object.left - static_cast<float>(tile.left);
        const float y = object.top - static_cast<float>(tile.top);
        Box part{std::max(x, 0.F), std::max(y, 0.F)};
        part.width = std::min(x + object.width, width) - part.left;
        part.height = std::min(y + object.height, static_cast<float>(tile.height)) - part.top;
        if (std::min(part.width, part.height) * 100 / width >= 6) result.detections.push_back({0, "", 0.9F, part});
      }
    }
  }
  std::vector<Detection> merged = merge_tiles(results, kTileNetwork, 0.45F);
  std::erase_if(merged, [](const Detection& one) { return one.score <= 0.25F; });
  return merged;
}

void expect_one_box_each(Size picture, const std::vector<Box>& objects) {
  const std::vector<Detection> found = merged_sightings(picture, objects);
  EXPECT_EQ(found.size(), objects.size());
  for (const Box& object : objects) {
    const auto matches = [&](const Detection& one) {
      return std::max({std::abs(one.box.left - object.left), std::abs(one.box.top - object.top),
                       std::abs(one.box.width - object.width), std::abs(one.box.height - object.height)}) < 0.5F;
    };
    EXPECT_EQ(std::ranges::count_if(found, matches), 1) << object.left << ", " << object.top << ", " << object.width;
  }
}

TEST(Tiles, EachGridCoversThePictureWithOverlap) {
  for (const Size picture : {Size{1, 1}, {100, 80}, {150, 80}, {1001, 777}, {5000, 3}, {7, 900}}) {
    const auto grids = tile_pyramid(picture, kTileNetwork);
    ASSERT_EQ(grids.back().size(), 1U);
    for (const std::vector<Tile>& grid : grids) {
      EXPECT_EQ(grid.front().left + grid.front().top, 0);
      EXPECT_EQ(grid.back().left + grid.back().width, picture.width);
      EXPECT_EQ(grid.back().top + grid.back().height, picture.height);
      for (std::size_t i = 1; i < grid.size(); ++i) {
        EXPECT_LT(grid[i].left, grid[i - 1].left + grid[i - 1].width);
        EXPECT_LT(grid[i].top, grid[i - 1].top + grid[i - 1].height);
      }
    }
  }
}

TEST(Tiles, AnObjectOfAnySizeAndPlaceIsOneBox) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return static_cast<float>(low + static_cast<int>(random() % (high - low)));
  };
  for (const int side : {12, 20, 45, 90, 200, 420}) {
    for (int i = 0; i < 40; ++i) {
      const auto size = static_cast<float>(side);
      expect_one_box_each({700, 500}, {{between(0, 700 - side), between(0, 500 - side), size, size}});
    }
  }
}

TEST(Tiles, NeighboursThatTouchStayApart) {
  std::vector<Box> crowd;
  for (int y = 3; y < 370; y += 23) {
    for (int x = 5; x < 470; x += 21) crowd.push_back({static_cast<float>(x), static_cast<float>(y), 21, 23});
  }
  expect_one_box_each({500, 400}, crowd);
}

}  // namespace
}  // namespace nightglass
