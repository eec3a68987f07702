#pragma once

#include <string>
#include <vector>

#include "ops/quantization.h"

namespace nightglass {

/// What turns a network of floats into one of int8. passes/quantize.h applies it, and formats/calibration.h stores it.
struct Calibration {
  struct Convolution {
    int layer = 0;
    ops::Quantization input{};  ///< None if it stays in float.
    /// Equalisation: each channel of its input and of its output is stored divided by a factor. Empty for ones.
    std::vector<float> input_factors{};
    std::vector<float> output_factors{};
    /// For each filter, what cancels the mean error of rounding. Empty for zeros.
    std::vector<float> bias_corrections{};
  };

  std::string name{};                       ///< What messages call it.
  std::vector<Convolution> convolutions{};  ///< All that the outputs depend on, by layer.
};

}  // namespace nightglass
