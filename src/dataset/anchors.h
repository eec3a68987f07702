#pragma once

#include <cstdint>

#include "dataset/dataset.h"

namespace nightglass {

/// k-means over the dataset's box sizes, with 1 - IoU as the distance. Throws InputError if there are too few sizes.
Anchors cluster_boxes(const Dataset& dataset, int count, Size network, std::uint32_t seed);

}  // namespace nightglass
