#pragma once

#include "nightglass/image.h"
#include "ops/box.h"
#include "ops/sampling.h"

namespace nightglass {

/// How an image of any shape becomes one of the network's.
enum class Fit {
  stretch,
  letterbox,    ///< All of it, undistorted, on a grey canvas.
  center_crop,  ///< Its shorter side scaled to the network's width, as for classifiers.
};

Frame make_frame(const ops::Pixels& pixels, Size network, Fit fit, Resize resize);

/// Takes boxes from a letterboxed input back to the image.
ops::BoxMapping undo_letterbox(Size image, Size network);

}  // namespace nightglass
