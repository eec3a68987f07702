#include "media/pixels.h"

#include "base/errors.h"
#include "media/raster.h"

namespace nightglass {
namespace {

ops::Pixels as_stored(const ImageView& view) {
  return {.data = static_cast<const std::byte*>(view.data),
          .size = {view.width, view.height},
          .channels = view.channels,
          .sample = view.sample,
          .strides = strides_of(view)};
}

}  // namespace

NetworkPixels pixels_for_network(const ImageView& image, int channels) {
  check_view(image);
  ops::Pixels pixels = as_stored(image);
  const bool grey = image.channels <= 2;
  const bool colour = image.channels == 3 || image.channels == 4;
  if (image.channels == channels && !(colour && image.bgr)) return {pixels};

  pixels.channels = channels;
  if (grey && (channels == 1 || channels == 3)) {
    pixels.strides.channel = 0;
    return {pixels};
  }
  if (colour && channels == 3) {
    if (image.bgr) {
      pixels.data += 2 * pixels.strides.channel;
      pixels.strides.channel = -pixels.strides.channel;
    }
    return {pixels};
  }
  const bool lacks_alpha = channels % 2 == 0 && image.channels % 2 == 1;
  if (image.channels > 4 || channels > 4 || lacks_alpha) {
    fail<InputError>("the image has {} channels and the network takes {}. Give it images like those it was trained on",
                     image.channels, channels);
  }
  Image converted = convert_channels(image, channels);
  pixels = as_stored(converted);
  return {pixels, std::move(converted)};
}

}  // namespace nightglass
