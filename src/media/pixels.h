#pragma once

#include <optional>

#include "nightglass/image.h"
#include "ops/sampling.h"

namespace nightglass {

/// A view with the channels that a network takes. Most conversions are a change of strides.
struct NetworkPixels {
  ops::Pixels pixels;
  std::optional<Image> converted{};  ///< Owns the pixels if they had to be computed.
};

/// Checks a caller's view, and gives it `channels` channels in RGB order: grey is repeated, colour becomes grey as in
/// Darknet, and alpha is dropped unless the network takes it. Throws ArgumentError, or InputError if the channels
/// cannot be converted.
NetworkPixels pixels_for_network(const ImageView& image, int channels);

}  // namespace nightglass
