#pragma once

#include "backend/cuda/card.h"
#include "backend/cuda/kernels/convolution.h"

namespace nightglass::cuda {

/// A convolution as a matrix product for each group.
struct Product {
  ElementType type = ElementType::float16;
  int rows = 1;
  int columns = 1;
  int groups = 1;
  int steps = 1;
  bool residual = false;
  bool hopper = false;  ///< For `launch_hopper_product`.
};

/// The tiling with the least estimated time. It is a rule and not a measurement, so results repeat from run to run.
Tiling choose_tiling(const Product& product, const Capabilities& card, bool may_split);

}  // namespace nightglass::cuda
