#pragma once

#include <span>

#include "media/deferred_pixels.h"
#include "nightglass/pipeline.h"
#include "runtime/decoding_model.h"

namespace nightglass {

/// A stage that gives its image to a DecodingModel or a HitFinder. Where there is one, and its device decodes, images
/// are deferred.
struct ModelStage {
  DecodingModel model;
  Stage run;

  /// No later stage sees a picture that cannot be decoded.
  void operator()(const Image& image, PipelineItem& item) const {
    run(image, item);
    if (DeferredPixels* deferred = DeferredPixels::of(image)) deferred->require_sound();
  }
};

/// A new one if these stages' images are to be deferred, and otherwise null.
PixelDemand demand_for(std::span<const Stage> stages);

}  // namespace nightglass
