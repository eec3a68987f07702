#include "media/raster.h"

#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/errors.h"
#include "base/limits.h"
#include "ops/coded_picture.h"

namespace nightglass {
namespace {

template <class T>
constexpr T kWhite = std::is_floating_point_v<T> ? T{1} : std::numeric_limits<T>::max();

/// Calls `action` with a value of the type that `sample` names.
template <class Action>
void with_sample_type(Sample sample, const Action& action) {
  if (sample == Sample::uint8) return action(std::uint8_t{});
  return sample == Sample::uint16 ? action(std::uint16_t{}) : action(float{});
}

/// Calls `visit` with the red, green, blue and alpha of each pixel, row by row.
template <class T, class Visit>
void for_each_rgba(const ImageView& view, const Visit& visit) {
  const Strides strides = strides_of(view);
  const std::ptrdiff_t green = view.channels >= 3 ? strides.channel : 0;
  const std::ptrdiff_t red = view.bgr ? 2 * green : 0;
  const std::ptrdiff_t blue = 2 * green - red;
  const std::ptrdiff_t alpha = (view.channels - 1) * strides.channel;
  const bool has_alpha = view.channels % 2 == 0;
  for (int y = 0; y < view.height; ++y) {
    for (int x = 0; x < view.width; ++x) {
      const auto load = [pixel = static_cast<const std::byte*>(view.data) + y * strides.row +
                                 x * strides.pixel](std::ptrdiff_t offset) {
        T value;
        std::memcpy(&value, pixel + offset, sizeof value);
        return value;
      };
      visit(std::array<T, 4>{load(red), load(green), load(blue), has_alpha ? load(alpha) : kWhite<T>});
    }
  }
}

std::uint8_t to_byte(std::uint8_t value) {
  return value;
}

std::uint8_t to_byte(std::uint16_t value) {
  return static_cast<std::uint8_t>((value + 128) / 257);
}

std::uint8_t to_byte(float value) {
  return value > 0 ? static_cast<std::uint8_t>(std::lround(lesser(value, 1.0F) * 255)) : 0;
}

void copy_pixels(const ImageView& view, Raster& copy) {
  const Strides strides = strides_of(view);
  const bool swapped = view.bgr && (view.channels == 3 || view.channels == 4);
  with_sample_type(view.sample, [&]<class T>(T) {
    constexpr std::ptrdiff_t kBytes = sizeof(T);
    const bool same_rows = !swapped && strides.channel == kBytes && strides.pixel == view.channels * kBytes;
    for (int y = 0; y < view.height; ++y) {
      const std::byte* row = static_cast<const std::byte*>(view.data) + y * strides.row;
      std::uint8_t* out = copy.row(y);
      if (same_rows) {
        std::memcpy(out, row, copy.row_bytes());
        continue;
      }
      for (int x = 0; x < view.width; ++x) {
        for (int channel = 0; channel < view.channels; ++channel, out += kBytes) {
          const int source = swapped && channel < 3 ? 2 - channel : channel;
          std::memcpy(out, row + x * strides.pixel + source * strides.channel, kBytes);
        }
      }
    }
  });
}

std::optional<float> find_out_of_range(const std::byte* first, int count, std::ptrdiff_t stride) {
  const auto at = [&](int i) {
    float value = 0;
    std::memcpy(&value, first + i * stride, sizeof value);
    return value;
  };
  int inside = 0;
  for (int i = 0; i < count; ++i) inside += ops::is_near_unit_range(at(i));
  for (int i = 0; inside < count; ++i) {
    if (ops::is_near_unit_range(at(i)) == 0) return at(i);
  }
  return std::nullopt;
}

Image copy_of(const ImageView& view) {
  check_view(view);
  Raster copy({view.width, view.height}, view.channels, view.sample);
  copy_pixels(view, copy);
  return std::move(copy).finish();
}

}  // namespace

Raster::Raster(Size size, int channels, Sample sample)
    : size_(size), channels_(channels), sample_(sample), pixels_(new std::uint8_t[bytes()]) {}

Image Raster::finish() && {
  const ImageView view{
      .data = pixels_.get(), .width = size_.width, .height = size_.height, .channels = channels_, .sample = sample_};
  return {view, std::move(pixels_)};
}

Image::Image(const ImageView& view) : Image(at_boundary([&] { return copy_of(view); })) {}

Image::Image(const ImageView& view, std::shared_ptr<const void> owner) : view_(view), owner_(std::move(owner)) {
  at_boundary([&] { check_view_anywhere(view); });
}

void check_view(const ImageView& view) {
  check_view_anywhere(view);
  if (view.cuda)
    fail<ArgumentError>("the image is on a GPU, where only a model can read it. Copy it to the host first");
}

void check_view_anywhere(const ImageView& view) {
  if (view.width < 1 || view.height < 1 || view.channels < 1) {
    fail<ArgumentError>("the image is {}x{} with {} channels; each must be at least 1", view.width, view.height,
                        view.channels);
  }
  const std::int64_t pixels = std::int64_t{view.width} * view.height;
  if (pixels > limits::kImagePixels || pixels * view.channels > limits::kTensorElements) {
    fail<ArgumentError>("the image is {}x{} with {} channels, and the limits are {} pixels and {} values. Split it up",
                        view.width, view.height, view.channels, limits::kImagePixels, limits::kTensorElements);
  }
  if (view.data == nullptr) fail<ArgumentError>("the image has no pixels: its data pointer is null");
  if (view.sample != Sample::uint8 && view.sample != Sample::uint16 && view.sample != Sample::float32) {
    fail<ArgumentError>("the image has sample type {}; expected uint8, uint16 or float32",
                        static_cast<int>(view.sample));
  }
}

template <class E>
void require_unit_range(const ImageView& view, std::string_view subject) {
  if (view.sample != Sample::float32 || view.cuda) return;
  const Strides strides = strides_of(view);
  // Packed rows are one run of values, which the compiler vectorises.
  const bool packed = strides.channel == sizeof(float) && strides.pixel == view.channels * strides.channel;
  for (int y = 0; y < view.height; ++y) {
    const std::byte* row = static_cast<const std::byte*>(view.data) + y * strides.row;
    for (int channel = 0; channel < (packed ? 1 : view.channels); ++channel) {
      const std::optional<float> value =
          packed ? find_out_of_range(row, view.width * view.channels, sizeof(float))
                 : find_out_of_range(row + channel * strides.channel, view.width, strides.pixel);
      if (value) throw E(explain_pixel_value(subject, *value));
    }
  }
}
template void require_unit_range<ArgumentError>(const ImageView&, std::string_view);
template void require_unit_range<InputError>(const ImageView&, std::string_view);

Strides strides_of(const ImageView& view) {
  const std::ptrdiff_t channel = ops::sample_bytes(view.sample);
  const std::ptrdiff_t pixel = channel * view.channels;
  return view.strides.value_or(Strides{.row = pixel * view.width, .pixel = pixel, .channel = channel});
}

ImageView view_of_part(const ImageView& view, int left, int top, Size size) {
  const Strides strides = strides_of(view);
  const std::byte* first = static_cast<const std::byte*>(view.data) + top * strides.row + left * strides.pixel;
  return {first, size.width, size.height, view.channels, view.sample, view.bgr, strides, view.cuda};
}

Image convert_channels(const ImageView& view, int channels) {
  Raster result({view.width, view.height}, channels, view.sample);
  with_sample_type(view.sample, [&]<class T>(T) {
    std::uint8_t* out = result.row(0);
    for_each_rgba<T>(view, [&](std::array<T, 4> pixel) {
      if (channels < 3) pixel = {view.channels < 3 ? pixel[0] : ops::grey_of(pixel[0], pixel[1], pixel[2]), pixel[3]};
      for (int channel = 0; channel < channels; ++channel, out += sizeof(T)) {
        std::memcpy(out, &pixel[channel], sizeof(T));
      }
    });
  });
  return std::move(result).finish();
}

Raster to_rgb8(const ImageView& view) {
  check_view(view);
  if (view.channels > 4) {
    fail<ArgumentError>("an image with {} channels cannot be shown in colour; expected 1 to 4", view.channels);
  }
  require_unit_range<ArgumentError>(view);
  Raster result({view.width, view.height}, 3);
  if (view.channels == 3 && view.sample == Sample::uint8) {
    copy_pixels(view, result);
    return result;
  }
  with_sample_type(view.sample, [&]<class T>(T) {
    std::uint8_t* out = result.row(0);
    for_each_rgba<T>(view, [&](const std::array<T, 4>& pixel) {
      for (int channel = 0; channel < 3; ++channel) *out++ = to_byte(pixel[channel]);
    });
  });
  return result;
}

}  // namespace nightglass
