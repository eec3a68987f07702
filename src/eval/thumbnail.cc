#include "eval/thumbnail.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "media/raster.h"

namespace nightglass {
namespace {

/// Each pixel is the mean of a block. Blocks of one size keep edges straight, and the browser scales what remains.
/// It converts one band of rows at a time, so a huge image is not copied.
Image shrink(const ImageView& image, int factor) {
  const Size size{std::max(image.width / factor, 1), std::max(image.height / factor, 1)};
  const Size block{std::min(factor, image.width), std::min(factor, image.height)};
  const std::uint64_t area = std::uint64_t{1} * block.width * block.height;
  Raster small(size, 3);
  for (int y = 0; y < size.height; ++y) {
    Raster band = to_rgb8(view_of_part(image, 0, y * block.height, {image.width, block.height}));
    for (int i = 0; i < size.width * 3; ++i) {
      std::uint64_t sum = area / 2;
      for (int row = 0; row < block.height; ++row) {
        const std::uint8_t* first = band.row(row) + i / 3 * block.width * 3 + i % 3;
        for (int column = 0; column < block.width; ++column) sum += first[column * 3];
      }
      small.row(y)[i] = static_cast<std::uint8_t>(sum / area);
    }
  }
  return std::move(small).finish();
}

std::string to_base64(std::span<const std::byte> bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    const std::size_t count = std::min<std::size_t>(3, bytes.size() - at);
    unsigned group = 0;
    for (std::size_t i = 0; i < count; ++i) group |= std::to_integer<unsigned>(bytes[at + i]) << (16 - 8 * i);
    for (std::size_t i = 0; i < 4; ++i) text += i <= count ? kDigits[(group >> (18 - 6 * i)) & 63] : '=';
  }
  return text;
}

}  // namespace

ImagePart part_around(const Box& box, Size image) {
  // fmax and fmin pass over a NaN, which a diverged model's boxes may hold.
  const auto within = [](double value, int least, int most) {
    return static_cast<int>(std::fmin(std::fmax(value, least), most));
  };
  constexpr double kMargin = 1.7;
  const double unit = std::ceil(std::fmax(kMargin * std::fmax(box.width / 4, box.height / 3), 24));
  const Size size{within(4 * unit, 1, image.width), within(3 * unit, 1, image.height)};
  return {within(box.left + (double{box.width} - size.width) / 2, 0, image.width - size.width),
          within(box.top + (double{box.height} - size.height) / 2, 0, image.height - size.height), size};
}

std::string thumbnail_address(const ImageView& image, const ImagePart& part, int longest) {
  constexpr int kQuality = 72;
  const int factor = (std::max(part.size.width, part.size.height) + longest - 1) / longest;
  const ImageView view = view_of_part(image, part.left, part.top, part.size);
  return "data:image/jpeg;base64," +
         to_base64(factor > 1 ? to_jpeg(shrink(view, factor), kQuality) : to_jpeg(view, kQuality));
}

}  // namespace nightglass
