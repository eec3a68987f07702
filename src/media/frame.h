#pragma once

#include <optional>

#include "nightglass/image.h"
#include "ops/box.h"
#include "ops/sampling.h"

// Preprocessing: channel conversion, resizing and letterboxing. A Frame only describes them, and the device does them.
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

/// A view with the channels that a network takes. Most conversions are a change of strides.
struct NetworkPixels {
  ops::Pixels pixels;
  std::optional<Image> converted{};  ///< Owns the pixels if they had to be computed.
};

/// Checks a caller's view, and gives it `channels` channels in RGB order: grey is repeated, colour becomes grey as in
/// Darknet, and alpha is dropped unless the network takes it. Throws ArgumentError, or InputError if the channels
/// cannot be converted.
NetworkPixels pixels_for_network(const ImageView& image, int channels);
/// The same without reading a pixel, so they may be on a device. It has no data if they would have to be computed.
ops::Pixels pixels_by_strides(const ImageView& image, int channels);

}  // namespace nightglass
