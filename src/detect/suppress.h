#pragma once

#include <vector>

#include "ops/box.h"

// Postprocessing on the host, second half: non-maximum suppression (NMS). What follows it is a stage of the pipeline.
namespace nightglass {

/// Removes each hit that overlaps a better one of its class which stays. The order changes.
void suppress_hits(std::vector<ops::Hit>& hits, float threshold, float distance_power);

}  // namespace nightglass
