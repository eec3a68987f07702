#pragma once

#include <array>
#include <span>

#include "backend/cpu/kernel.h"
#include "backend/cpu/winograd/points.h"

namespace nightglass::cpu::winograd {

/// One side of the output, cut into tiles of at most two sizes.
struct Axis {
  int stride;
  int unit;  ///< 2 with pooling, else 1. `tiles` counts in these.
  Partition tiles;

  int first(int tile) const { return tiles.first(tile) * unit; }
  int size(int tile) const { return tiles.size(tile) * unit; }
  int smallest() const { return tiles.total / tiles.count * unit; }

  int points() const { return window_of(tiles.largest() * unit, stride); }
  /// Only the larger tiles have the points past these.
  int common_points() const { return window_of(smallest(), stride); }
  /// Of all tiles together.
  int products() const { return tiles.count * window_of(0, stride) + tiles.total * unit * stride; }
};

/// The cheapest tiles for a convolution. They do not depend on threads or memory, so those change no result.
struct Tiling {
  Axis down;
  Axis across;
  double cost;  ///< In multiplications for each pair of a channel and a filter.

  static Tiling of(const ops::Convolution& op, const Shape& input, int lanes);

  int tiles() const { return down.tiles.count * across.tiles.count; }
  int points() const { return down.points() * across.points(); }
  /// About so many tiles should share an evaluation of the weights.
  int run_tiles(int channels) const;
};

/// Consecutive tiles. A tile's slot is its index in the scratch memory. Slots are sorted by Kind, so the tiles that
/// have any one point are one range.
class TileRun {
 public:
  static constexpr int kMostTiles = 72;

  struct Slots {
    int first;
    int count;
  };

  TileRun(const Tiling& tiling, int first, int count);

  std::span<const WinogradTile> tiles() const { return std::span(list_).first(starts_.back()); }
  Slots slots_at(int row, int column) const;

 private:
  /// In the order of their slots.
  enum Kind { kTall, kTallAndWide, kWide, kSmall, kKinds };

  Size common_points_;
  std::array<int, kKinds + 1> starts_{};
  std::array<WinogradTile, kMostTiles> list_;
};

}  // namespace nightglass::cpu::winograd
