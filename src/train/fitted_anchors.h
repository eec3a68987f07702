#pragma once

#include <span>

#include "formats/problems.h"
#include "nightglass/dataset.h"
#include "train/detection_heads.h"

namespace nightglass {

/// Gives the heads of `network`'s cfg new anchors if their own fit `boxes` badly, and drops those that no head uses.
/// `boxes` are sizes in the network's pixels, and there is at least one.
void fit_anchors(Network& network, std::span<const DetectionHead> heads, std::span<const Anchor> boxes,
                 Problems& problems);

}  // namespace nightglass
