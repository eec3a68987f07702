#pragma once

#include <vector>

#include "nightglass/model.h"

namespace nightglass {

/// A model's calls for images that may be deferred (media/deferred_pixels.h). The device decodes those that it can, and
/// the host the others. The results and the errors are the same either way.
struct DecodingModel {
  Model model;

  /// Whether deferring images is of any use.
  bool decodes() const;

  std::vector<Detection> detect(const Image& image, DetectOptions options) const;
  std::vector<Classification> classify(const Image& image, ClassifyOptions options) const;
};

}  // namespace nightglass
