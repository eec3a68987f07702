#pragma once

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/view.h"
#include "ops/collage.h"

namespace nightglass::cuda {

struct PaintJob {
  const ops::Collage* collages = nullptr;  ///< One for each image, on the card with all that they point to.
  int images = 0;
  int most_taps = 0;  ///< Of their blurs.
  ElementType type = ElementType::float32;
  View input;
};

/// Paints the collages into a network's input.
void launch_painting(const Stream& stream, const PaintJob& job);

}  // namespace nightglass::cuda
