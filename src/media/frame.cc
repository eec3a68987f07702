#include "media/frame.h"

#include <algorithm>
#include <cstdint>

#include "base/options.h"
#include "media/raster.h"
#include "nightglass/darknet.h"

namespace nightglass {
namespace {

/// Sample `i` of `scaled` samples that span `source`.
ops::Tap tap(std::int64_t i, int source, std::int64_t scaled, Resize resize) {
  const int last = source - 1;
  double position = 0;
  if (resize == Resize::opencv) {
    position = (static_cast<double>(i) + 0.5) * source / static_cast<double>(scaled) - 0.5;
  } else if (i == scaled - 1) {
    position = last;
  } else {
    // In single precision, to land where Darknet does.
    position = static_cast<float>(i) * (static_cast<float>(last) / static_cast<float>(scaled - 1));
  }
  position = std::clamp<double>(position, 0, last);
  const auto first = static_cast<std::int32_t>(position);
  const auto weight = static_cast<float>(position - first);
  return {first, weight == 0 ? first : first + 1, weight};
}

/// One axis of the image, scaled and then centred on the network's.
std::vector<ops::Tap> axis(int source, std::int64_t scaled, int network, Fit fit, Resize resize) {
  std::vector<ops::Tap> taps(network);
  for (int at = 0; at < network; ++at) {
    const std::int64_t i = at - (network - scaled) / 2;
    if (fit == Fit::letterbox && (i < 0 || i >= scaled)) continue;
    taps[at] = tap(std::clamp<std::int64_t>(i, 0, scaled - 1), source, scaled, resize);
  }
  return taps;
}

/// `length` when `from` becomes `to`.
std::int64_t in_proportion(int length, int from, int to) {
  return std::max<std::int64_t>(1, std::int64_t{length} * to / from);
}

Size letterboxed_size(Size image, Size network) {
  if (std::int64_t{network.width} * image.height < std::int64_t{network.height} * image.width) {
    return {network.width, static_cast<int>(in_proportion(image.height, image.width, network.width))};
  }
  return {static_cast<int>(in_proportion(image.width, image.height, network.height)), network.height};
}

ops::Pixels as_stored(const ImageView& view) {
  return {.data = static_cast<const std::byte*>(view.data),
          .size = {view.width, view.height},
          .channels = view.channels,
          .sample = view.sample,
          .strides = strides_of(view)};
}

}  // namespace

ops::Pixels pixels_by_strides(const ImageView& image, int channels) {
  check_view_anywhere(image);
  ops::Pixels pixels = as_stored(image);
  const bool grey = image.channels <= 2;
  const bool colour = image.channels == 3 || image.channels == 4;
  if (image.channels == channels && !(colour && image.bgr)) return pixels;

  pixels.channels = channels;
  if (grey && (channels == 1 || channels == 3)) {
    pixels.strides.channel = 0;
    return pixels;
  }
  if (colour && channels == 3) {
    if (image.bgr) {
      pixels.data += 2 * pixels.strides.channel;
      pixels.strides.channel = -pixels.strides.channel;
    }
    return pixels;
  }
  const bool lacks_alpha = channels % 2 == 0 && image.channels % 2 == 1;
  if (image.channels > 4 || channels > 4 || lacks_alpha) {
    fail<InputError>("the image has {} channels and the network takes {}. Give it images like those it was trained on",
                     image.channels, channels);
  }
  pixels.data = nullptr;
  return pixels;
}

NetworkPixels pixels_for_network(const ImageView& image, int channels) {
  check_view(image);
  if (const ops::Pixels pixels = pixels_by_strides(image, channels); pixels.data != nullptr) return {pixels};
  Image converted = convert_channels(image, channels);
  const ops::Pixels pixels = as_stored(converted);
  return {pixels, std::move(converted)};
}

Frame make_frame(const ops::Pixels& pixels, Size network, Fit fit, Resize resize) {
  const Size image = pixels.size;
  const Size fitted = fit == Fit::letterbox ? letterboxed_size(image, network) : network;
  std::int64_t width = fitted.width;
  std::int64_t height = fitted.height;
  if (fit == Fit::center_crop) {
    const int shorter = std::min(image.width, image.height);
    width = in_proportion(image.width, shorter, network.width);
    height = in_proportion(image.height, shorter, network.width);
  }
  return {pixels, axis(image.height, height, network.height, fit, resize),
          axis(image.width, width, network.width, fit, resize), resize == Resize::opencv};
}

ops::BoxMapping undo_letterbox(Size image, Size network) {
  const Size fitted = letterboxed_size(image, network);
  const float scale_x = static_cast<float>(network.width) / static_cast<float>(fitted.width);
  const float scale_y = static_cast<float>(network.height) / static_cast<float>(fitted.height);
  return {(1 - 1 / scale_x) / 2, (1 - 1 / scale_y) / 2, scale_x, scale_y};
}

Tensor to_input(const ImageView& image, const Shape& input, bool letterbox, Resize resize) {
  return at_boundary([&] {
    const Size size{input.width, input.height};
    check_size(size);
    if (input.channels < 1 || std::int64_t{size.width} * size.height > limits::kTensorElements / input.channels) {
      fail<ArgumentError>("the input is {}; expected 1 to {} values",
                          fmt::format("{}x{}x{}", input.channels, input.height, input.width), limits::kTensorElements);
    }
    const NetworkPixels source = pixels_for_network(image, input.channels);
    const Frame frame = make_frame(source.pixels, size, letterbox ? Fit::letterbox : Fit::stretch, resize);
    Tensor tensor{{1, input.channels, input.height, input.width}};
    tensor.values.reserve(std::size_t{1} * input.channels * input.height * input.width);
    for (int channel = 0; channel < input.channels; ++channel) {
      for (const ops::Tap& row : frame.rows) {
        for (const ops::Tap& column : frame.columns) {
          tensor.values.push_back(ops::sample(frame.pixels, channel, row, column, frame.round_to_byte));
        }
      }
    }
    return tensor;
  });
}

}  // namespace nightglass
