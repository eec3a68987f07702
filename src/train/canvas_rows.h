#pragma once

#include <cstddef>
#include <cstdint>

#include "train/canvas.h"

// The inner loops of a TrainingCanvas, for the best instruction set that the processor has.
namespace nightglass::canvas_rows {

/// Each takes the number of pixels or values first.
struct Routines {
  void (*blend)(std::size_t count, const std::uint8_t* upper, const std::uint8_t* lower, float weight, float* out);
  /// Value x is (1 - weights[x])·source[firsts[x]] + weights[x]·source[seconds[x]].
  void (*resample)(std::size_t count, const float* source, const std::int32_t* firsts, const std::int32_t* seconds,
                   const float* weights, float* out);
  /// Green and blue lie one and two planes after red. `change.hue` is from 0 to 1.
  void (*recolour)(std::size_t count, float* red, std::size_t plane, ColourChange change);
  /// Rounds three planes into pixels of three bytes.
  void (*to_rgb)(std::size_t count, const float* red, std::size_t plane, std::uint8_t* out);
};

const Routines& routines();

}  // namespace nightglass::canvas_rows
