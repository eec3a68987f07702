#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "train/canvas.h"

// The inner loops of a TrainingCanvas, for the best instruction set that the processor has.
namespace nightglass::canvas_rows {

/// Value x of a row is (1 - weights[x])·source[firsts[x]] + weights[x]·source[seconds[x]].
struct Taps {
  std::vector<std::int32_t> firsts;
  std::vector<std::int32_t> seconds;
  std::vector<float> weights;
};

struct Routines {
  void (*blend)(const std::uint8_t* upper, const std::uint8_t* lower, float weight, std::size_t count, float* out);
  void (*resample)(const float* source, const Taps& taps, float* out);
  /// Green and blue lie one and two planes after red. `change.hue` is from 0 to 1.
  void (*recolour)(float* red, std::size_t plane, std::size_t count, const ColourChange& change);
  /// Rounds three planes into pixels of three bytes.
  void (*to_rgb)(const float* red, std::size_t plane, std::uint8_t* out);
};

const Routines& routines();

}  // namespace nightglass::canvas_rows
