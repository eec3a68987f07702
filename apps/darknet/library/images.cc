// The calls that make and change images.

#include "library/images.h"

#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>

#include "library/c_api.h"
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

abi::Image copy_of(std::span<const float> values, const Shape& shape) {
  const abi::Image image = black_image(shape.width, shape.height, shape.channels);
  std::ranges::copy(values, image.data);
  return image;
}

std::span<float> values_of(const abi::Image& image) {
  return {required(image.data, "the image's data"), plane_size(image) * image.channels};
}

/// A plane at a time, since a client's image may have any number.
abi::Image resized(const abi::Image& image, int width, int height, bool letterbox) {
  std::vector<float> values;
  for (int channel = 0; channel < image.channels; ++channel) {
    const abi::Image plane{image.width, image.height, 1, values_of(image).data() + channel * plane_size(image)};
    const Tensor fitted = to_input(view_of(plane), {1, height, width}, letterbox);
    values.insert(values.end(), fitted.values.begin(), fitted.values.end());
  }
  return copy_of(values, {image.channels, height, width});
}

/// Where the crop leaves the image, it repeats the edge.
abi::Image cropped(const abi::Image& image, std::int64_t left, std::int64_t top, int width, int height) {
  const std::span<const float> source = values_of(image);
  if (source.empty()) throw ArgumentError("the image is empty");
  const abi::Image crop = black_image(width, height, image.channels);
  float* out = crop.data;
  for (std::int64_t channel = 0; channel < image.channels; ++channel) {
    for (int y = 0; y < height; ++y) {
      const std::int64_t row = channel * image.height + std::clamp<std::int64_t>(top + y, 0, image.height - 1);
      for (int x = 0; x < width; ++x) {
        *out++ = source[row * image.width + std::clamp<std::int64_t>(left + x, 0, image.width - 1)];
      }
    }
  }
  return crop;
}

void sum_into_first_plane(const abi::Image& image) {
  const std::span<float> values = values_of(image);
  const std::size_t plane = plane_size(image);
  for (std::size_t i = plane; i < values.size(); ++i) values[i % plane] += std::exchange(values[i], 0.F);
}

/// Lays a blurred map of how far each gradient is from the mean over the input. It overwrites the gradients.
abi::Image attention_map(const abi::Image& gradients, const float* input, float alpha) {
  sum_into_first_plane(gradients);
  const std::span<float> values = values_of(gradients);
  if (values.empty()) throw ArgumentError("the image is empty");
  const auto [least, greatest] = std::ranges::minmax(values);
  const float mean = std::accumulate(values.begin(), values.end(), 0.F) / static_cast<float>(values.size());
  for (float& value : values) value = greatest > least ? 4 * std::abs(value - mean) / (greatest - least) : 0;
  const abi::Image small = resized(gradients, gradients.width / 4, gradients.height / 4, false);
  const Malloced<float> owner(small.data);
  const abi::Image map = resized(small, gradients.width, gradients.height, false);
  for (std::size_t i = 0; i < values.size(); ++i) map.data[i] = std::lerp(input[i], map.data[i], alpha);
  return map;
}

abi::Image read_image(const char* path, Size size, int channels, Resize resize) {
  const Image file = Image::read(required(path, "the path"));
  const ImageView& view = file;
  const bool keeps_size = size.width == 0 || size.height == 0;
  if (keeps_size) size = {view.width, view.height};
  if (channels == 0) channels = view.channels < 3 ? 1 : 3;
  if (!keeps_size || channels != 3 || view.channels != 3 || view.sample != Sample::uint8 || view.strides) {
    const Shape shape{channels, size.height, size.width};
    return copy_of(to_input(view, shape, false, resize).values, shape);
  }
  const abi::Image image = black_image(view.width, view.height, 3);
  fill_from_bytes(image, static_cast<const std::uint8_t*>(view.data));
  return image;
}

}  // namespace

abi::Image load_image_file(const char* call, const char* path, Size size, int channels, Resize resize) noexcept {
  const abi::Image image = guarded(call, [&] { return read_image(path, size, channels, resize); });
  if (image.data != nullptr) return image;
  // Clients read the pixels without looking, and those that do look know a failure by this size.
  return guarded(call, [&] { return black_image(10, 10, channels > 0 ? channels : 3); });
}

DARKNET_API abi::Image make_image(int width, int height, int channels) {
  return guarded(__func__, [&] { return black_image(width, height, channels); });
}

DARKNET_API abi::Image load_image(const char* path, int width, int height, int channels) {
  return load_image_file(__func__, path, {width, height}, channels, Resize::darknet);
}

DARKNET_API abi::Image load_image_color(const char* path, int width, int height) {
  return load_image(path, width, height, 3);
}

/// Writes `name` with ".jpg" added.
DARKNET_API void save_image(abi::Image image, const char* name) {
  guarded(__func__, [&] { Image(view_of(image)).write(std::string(required(name, "the name")) + ".jpg"); });
}

/// The image uses the caller's floats.
DARKNET_API abi::Image float_to_image(int width, int height, int channels, float* data) {
  return {width, height, channels, data};
}

DARKNET_API abi::Image copy_image(abi::Image image) {
  return guarded(__func__, [&] { return copy_of(values_of(image), {image.channels, image.height, image.width}); });
}

DARKNET_API abi::Image resize_image(abi::Image image, int width, int height) {
  return guarded(__func__, [&] { return resized(image, width, height, false); });
}

/// Brings the shorter side to `side`. If it has that length, the result is the image itself, as in Darknet.
DARKNET_API abi::Image resize_min(abi::Image image, int side) {
  const int shorter = std::min(image.width, image.height);
  const auto scaled = [&](std::int64_t extent) { return static_cast<int>(extent * side / std::max(shorter, 1)); };
  return shorter == side ? image : resize_image(image, scaled(image.width), scaled(image.height));
}

DARKNET_API abi::Image crop_image(abi::Image image, int left, int top, int width, int height) {
  return guarded(__func__, [&] { return cropped(image, left, top, width, height); });
}

/// Moves each value to the middle of its step of 1/255.
DARKNET_API void quantize_image(abi::Image image) {
  guarded(__func__, [&] {
    for (float& value : values_of(image)) value = (std::trunc(value * 255) + 0.5F) / 255;
  });
}

DARKNET_API void make_image_red(abi::Image image) {
  guarded(__func__, [&] { sum_into_first_plane(image); });
}

DARKNET_API abi::Image make_attention_image(int /*size*/, float* gradients, const float* input, int width, int height,
                                            int channels, float alpha) {
  return guarded(__func__, [&] {
    return attention_map({width, height, channels, gradients}, required(input, "the input"), alpha);
  });
}

DARKNET_API abi::Image letterbox_image(abi::Image image, int width, int height) {
  return guarded(__func__, [&] { return resized(image, width, height, true); });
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
