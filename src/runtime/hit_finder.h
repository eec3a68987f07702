#pragma once

#include <optional>
#include <vector>

#include "nightglass/model.h"
#include "ops/box.h"

namespace nightglass {

/// Detection without NMS, for evaluation. The device decodes the heads, so only the hits reach the host.
struct HitFinder {
  const Model& model;
  std::optional<bool> letterbox{};
  bool tile = false;  ///< The hits are then merged already.

  /// In any order.
  std::vector<ops::Hit> find(const ImageView& image, float threshold) const;
  /// The image may be deferred, as for a DecodingModel.
  std::vector<ops::Hit> find(const Image& image, float threshold) const;
  /// False for a head with a class tree, where the threshold applies to the objectness.
  bool thresholds_scores() const;
};

}  // namespace nightglass
