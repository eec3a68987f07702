#pragma once

#include <array>

// Winograd's algorithm for three taps along one axis. A tile of m outputs reads a window of n inputs, and takes n
// products in place of 3m. Each product belongs to a point, at which the taps are evaluated as a polynomial.
//
// A window of n has the first n points of one list. So tiles of different sizes share their weights, and can cover a
// map with nothing left over.
namespace nightglass::cpu::winograd {

inline constexpr int kTaps = 3;

/// After 0 and infinity. In this order short windows lose least to rounding, too. All are exact in binary.
inline constexpr std::array<float, 6> kNodes{0.5625F, -0.5625F, 1.75F, -1.75F, 1, -1};

/// Longer windows would lose too much to rounding.
constexpr int largest_tile(int stride) {
  return stride == 1 ? 6 : 5;
}

constexpr int window_of(int tile, int stride) {
  return (tile - 1) * stride + kTaps;
}

inline constexpr int kLongestWindow = window_of(largest_tile(2), 2);

/// The weight at a point: one tap as it is, or else the taps' polynomial at `node`.
struct Point {
  int tap = -1;
  float node = 0;
};

/// At stride 2 the even inputs meet only the outer taps, which make a polynomial of two. The odd inputs meet only the
/// middle tap, and each is a point as it is.
constexpr Point point_at(int index, int stride) {
  if (index < 2) return {.tap = 2 * index};
  if (stride == 1) return {.node = kNodes[index - 2]};
  return index % 2 == 0 ? Point{.tap = 1} : Point{.node = kNodes[index / 2 - 1]};
}

}  // namespace nightglass::cpu::winograd
