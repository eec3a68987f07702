#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "nightglass/image.h"
#include "ops/sampling.h"

namespace nightglass {

/// A picture in the making: rows of interleaved pixels with no gaps. It starts uninitialised.
class Raster {
 public:
  Raster(Size size, int channels, Sample sample = Sample::uint8);

  Size size() const { return size_; }
  int channels() const { return channels_; }
  std::size_t row_bytes() const { return std::size_t{1} * size_.width * channels_ * ops::sample_bytes(sample_); }
  std::size_t bytes() const { return row_bytes() * size_.height; }
  std::uint8_t* row(int y) { return pixels_.get() + y * row_bytes(); }

  Image finish() &&;

 private:
  Size size_;
  int channels_;
  Sample sample_;
  std::shared_ptr<std::uint8_t[]> pixels_;  // NOLINT(modernize-avoid-c-arrays): a vector would write every byte
};

/// Throws ArgumentError if the view cannot be one of pixels.
void check_view_anywhere(const ImageView& view);
/// The same, and if they are not in host memory.
void check_view(const ImageView& view);

/// Throws `E` if the pixels are floats and far outside 0 to 1, as they are where white is 255. `subject` starts the
/// message. Pixels on a GPU are left for it to check.
template <class E>
void require_unit_range(const ImageView& view, std::string_view subject = "the image");

/// The view's own strides, or those of interleaved pixels with no gaps.
Strides strides_of(const ImageView& view);

/// The same pixels, not copied. The part lies within the view.
ImageView view_of_part(const ImageView& view, int left, int top, Size size);

/// A copy with 1 to 4 channels of the same sample type. The view has 1 to 4 as well; missing alpha is opaque.
Image convert_channels(const ImageView& view, int channels);

/// An 8-bit RGB copy. Throws ArgumentError for more than four channels.
Raster to_rgb8(const ImageView& view);

}  // namespace nightglass
