// The calls that make and change images.

#include "library/images.h"

#include <cstdint>

#include "nightglass/darknet.h"

namespace nightglass::compat {
namespace {

std::size_t plane_size(const abi::Image& image) {
  if (image.width < 0 || image.height < 0 || image.channels < 0) throw ArgumentError("the image has a negative size");
  return std::size_t{1} * image.width * image.height;
}

abi::Image black_image(int width, int height, int channels) {
  abi::Image image{width, height, channels};
  if (plane_size(image) > SIZE_MAX / std::max(channels, 1)) throw std::bad_alloc();
  image.data = allocate<float>(plane_size(image) * channels).release();
  return image;
}

void fill_from_bytes(const abi::Image& image, const std::uint8_t* bytes) {
  const std::size_t plane = plane_size(image);
  for (int channel = 0; channel < image.channels; ++channel) {
    float* out = image.data + channel * plane;
    for (std::size_t i = 0; i < plane; ++i) out[i] = static_cast<float>(bytes[i * image.channels + channel]) / 255;
  }
}

abi::Image fitted(const ImageView& view, const Shape& shape, bool letterbox) {
  const Tensor tensor = to_input(view, shape, letterbox);
  const abi::Image image = black_image(shape.width, shape.height, shape.channels);
  std::ranges::copy(tensor.values, image.data);
  return image;
}

abi::Image read_in_colour(const char* path, Size size) {
  const Image file = Image::read(required(path, "the path"));
  const ImageView& view = file;
  if (size.width != 0 && size.height != 0) return fitted(view, {3, size.height, size.width}, false);
  const bool is_plain = view.channels == 3 && view.sample == Sample::uint8 && !view.strides;
  if (!is_plain) return fitted(view, {3, view.height, view.width}, false);
  const abi::Image image = black_image(view.width, view.height, 3);
  fill_from_bytes(image, static_cast<const std::uint8_t*>(view.data));
  return image;
}

}  // namespace

DARKNET_API abi::Image make_image(int width, int height, int channels) {
  return guarded(__func__, [&] { return black_image(width, height, channels); });
}

DARKNET_API abi::Image load_image_color(const char* path, int width, int height) {
  const abi::Image image = guarded(__func__, [&] { return read_in_colour(path, {width, height}); });
  // Clients read the pixels without looking, and those that do look know a failure by this size.
  return image.data != nullptr ? image : make_image(10, 10, 3);
}

DARKNET_API abi::Image letterbox_image(abi::Image image, int width, int height) {
  return guarded(__func__, [&] { return fitted(view_of(image), {image.channels, height, width}, true); });
}

DARKNET_API void copy_image_from_bytes(abi::Image image, const std::uint8_t* bytes) {
  guarded(__func__, [&] {
    required(image.data, "the image's data");
    fill_from_bytes(image, required(bytes, "the source"));
  });
}

DARKNET_API void rgbgr_image(abi::Image image) {
  guarded(__func__, [&] {
    const std::size_t plane = plane_size(image);
    float* red = required(image.data, "the image's data");
    if (image.channels >= 3) std::swap_ranges(red, red + plane, red + 2 * plane);
  });
}

DARKNET_API void free_image(abi::Image image) {
  std::free(image.data);
}

}  // namespace nightglass::compat
