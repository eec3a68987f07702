#pragma once

#include "backend/cpu/winograd/points.h"

// The coefficients of the transforms, for the compiler to work out. Of n points, the first is 0, the second is
// infinity, and the others are kNodes. The input gets the numerators of their Lagrange basis, and the output the
// denominators.
namespace nightglass::cpu::winograd {

inline constexpr int kMostPoints = 2 + kNodes.size();
inline constexpr int kAtInfinity = 1;

/// Its constant term comes first.
using Polynomial = std::array<double, kMostPoints>;

constexpr double finite_point(int index) {
  return index == 0 ? 0 : kNodes[index - 2];
}

/// Π(x - p) over the finite ones of the first `points`, except those with the indices `first` to `last`.
constexpr Polynomial vanishing_but_at(int points, int first, int last) {
  Polynomial product{1};
  for (int i = 0; i < points; ++i) {
    if (i == kAtInfinity || (i >= first && i <= last)) continue;
    for (int k = kMostPoints - 1; k >= 0; --k) product[k] = (k > 0 ? product[k - 1] : 0) - finite_point(i) * product[k];
  }
  return product;
}

/// What the sum at a finite point adds to each output.
constexpr Polynomial output_factors(int points, int index) {
  Polynomial factors{1};
  for (int i = 0; i < points; ++i) {
    if (i != kAtInfinity && i != index) factors[0] /= finite_point(index) - finite_point(i);
  }
  for (int k = 1; k < kMostPoints; ++k) factors[k] = factors[k - 1] * finite_point(index);
  return factors;
}

}  // namespace nightglass::cpu::winograd
