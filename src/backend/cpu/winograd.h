#pragma once

#include <array>

#include "backend/cpu/convolution.h"

// What the two of Winograd's algorithms have in common.
namespace nightglass::cpu {

inline constexpr int kManyTiles = 60;

inline Size unpooled_size(const ops::Convolution& op, const Shape& input) {
  return {input.width + 2 * op.padding - 2, input.height + 2 * op.padding - 2};
}

inline int tile_count(Size size, int side) {
  return ceil_div(size.width, side) * ceil_div(size.height, side);
}

/// Tiles that follow each other in an output of `size`. Their groups go `group_stride` apart.
struct TileRun {
  PixelGroups groups;
  std::array<WinogradTile, 2 * kManyTiles> list;  // runs are only about as long as wanted

  TileRun(Size size, int side, int first, int count, Stride group_stride, int lanes) : groups(count) {
    const int across = ceil_div(size.width, side);
    int y = first / across * side;
    int x = first % across * side;
    for (int group = 0, i = 0; group < groups.count; ++group) {
      for (int p = 0; p < groups.size_of(group); ++p) {
        list[i++] = {y, x, group * group_stride + p * lanes};
        x += side;
        if (x >= size.width) x = 0, y += side;
      }
    }
  }
};

/// Where the sums of any panel can start.
inline constexpr std::array<float, 64> kZeroPanel{};

std::unique_ptr<ConvolutionKernel> bfloat_winograd_convolution(const Machine& machine, const Step& step, bool lean);

}  // namespace nightglass::cpu
