#pragma once

#include <span>
#include <vector>

#include "nightglass/detection.h"
#include "ops/box.h"
#include "ops/layout.h"
#include "ops/operations.h"

// Postprocessing on the host, first half: from the heads' tensors to scored boxes.
namespace nightglass {

/// A head with one image's tensor, in host memory.
struct HostHead {
  ops::Head head;
  const float* table = nullptr;
  FloatReader tensor;
};

/// Appends every score above `threshold`, reading the heads' inputs and activating only the slots that may have one.
void collect_hits(std::span<const HostHead> heads, float threshold, const ops::BoxMapping& to_image,
                  std::vector<ops::Hit>& hits);

/// The boxes that Darknet's `get_network_boxes` gives, from the heads' outputs. Throws ArgumentError for a bad map.
std::vector<Candidate> decode_candidates(std::span<const HostHead> heads, float threshold,
                                         const ops::BoxMapping& to_image, std::span<const int> class_map);

}  // namespace nightglass
