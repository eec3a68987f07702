#pragma once

#include <array>
#include <span>

#include "backend/cpu/kernel.h"
#include "backend/cpu/winograd/points.h"

namespace nightglass::cpu::winograd {

/// One side of the output, cut into tiles of at most two sizes.
struct Axis {
  int stride;
  int unit;  ///< Tiles begin at its multiples.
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

/// The cheapest tiles for a convolution. They depend on its shape alone, so that nothing else changes a result.
struct Tiling {
  Axis down;
  Axis across;
  double cost;  ///< In multiplications for each pair of a channel and a filter.

  static Tiling of(const ops::Convolution& op, const Shape& input);

  int tiles() const { return down.tiles.count * across.tiles.count; }
  int points() const { return down.points() * across.points(); }
};

/// Tiles that follow each other. Their slots are in such an order that those which have a point lie side by side.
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
