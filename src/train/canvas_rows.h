#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/collage.h"

// The inner loops of painting, for the best instruction set that the processor has.
namespace nightglass::canvas_rows {

/// Each takes the number of pixels or values first. `planes` are a row's red, green and blue, one after another.
struct Routines {
  void (*blend)(std::size_t count, const std::uint8_t* upper, const std::uint8_t* lower, float weight, float* out);
  /// Value x is (1 - weights[x])·source[firsts[x]] + weights[x]·source[seconds[x]].
  void (*resample)(std::size_t count, const float* source, const std::int32_t* firsts, const std::int32_t* seconds,
                   const float* weights, float* out);
  void (*recolour)(std::size_t count, float* planes, ops::ColourChange change);
  /// Rounds them into pixels of three bytes.
  void (*to_rgb)(std::size_t count, const float* planes, std::uint8_t* out);
};

const Routines& routines();

}  // namespace nightglass::canvas_rows
