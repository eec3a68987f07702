#pragma once

#include <vector>

#include "formats/network.h"

namespace nightglass {

/// A `[yolo]` or `[region]` layer, and the convolution that computes its input.
struct DetectionHead {
  int layer = 0;
  int convolution = 0;
  bool region = false;
  int anchors = 0;  ///< That it uses. The convolution has a filter for each field of each.
  Size grid{};
};

/// The box and its objectness, which come before the classes in an anchor's fields.
inline constexpr int kFieldsBeforeClasses = 5;

/// Throws InputError if the network is no detector whose classes can be changed.
std::vector<DetectionHead> detection_heads(Network& network);

}  // namespace nightglass
