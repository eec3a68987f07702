#pragma once

#include "quantize/calibrate.h"

namespace nightglass::calibration {

struct Measurement {
  double error = 0;      ///< Relative, of the calibration as it is left.
  float best_score = 0;  ///< Of any box that the float network finds.
};

/// Takes convolutions out of int8 until the error is within `tolerance`. Those go first that lose the most for their
/// arithmetic. Every figure is measured on the CPU's kernels.
Measurement choose_float_layers(const Job& job, float tolerance, Calibration& calibration);

}  // namespace nightglass::calibration
