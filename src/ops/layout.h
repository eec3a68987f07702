#pragma once

#include <cstddef>
#include <cstdint>

#include "base/numeric.h"
#include "nightglass/model_info.h"
#include "ops/quantization.h"

namespace nightglass {

NG_PORTABLE std::int64_t pixels(const Shape& shape) {
  return std::int64_t{shape.height} * shape.width;
}

NG_PORTABLE std::int64_t elements(const Shape& shape) {
  return shape.channels * pixels(shape);
}

enum class ElementType : std::uint8_t { float32, float16, bfloat16, uint8 };

NG_PORTABLE std::size_t element_bytes(ElementType type) {
  return type == ElementType::float32 ? 4 : type == ElementType::uint8 ? 1 : 2;
}

/// Where a tensor's elements lie in its storage. Channels come in blocks of a power of two, which covers planar (NCHW),
/// channel-blocked and channels-last (NHWC) tensors. Strides count elements.
struct Layout {
  Shape shape;
  ElementType type = ElementType::float32;
  int block_shift = 0;
  std::int64_t image_stride = 0;
  std::int64_t block_stride = 0;
  std::int64_t pixel_stride = 0;
  /// A tensor may be a range of the channels of a wider one, which is how concatenations and slices cost nothing.
  int first_channel = 0;
  /// Channels after the last, up to the end of its block. Whoever writes the tensor must give them finite values, so
  /// that readers can take whole blocks.
  int padding = 0;
  ops::Quantization quantization{};  ///< Of uint8.

  NG_PORTABLE int block() const { return 1 << block_shift; }
  NG_PORTABLE int blocks() const { return ceil_div(shape.channels, block()); }
  /// Whole blocks can be read.
  NG_PORTABLE bool starts_on_block() const { return (first_channel & (block() - 1)) == 0; }
  /// Whole blocks can be written too.
  NG_PORTABLE bool owns_its_blocks() const {
    return starts_on_block() && ((shape.channels + padding) & (block() - 1)) == 0;
  }

  NG_PORTABLE std::int64_t index(int image, int channel, int y, int x) const {
    const int stored = first_channel + channel;
    return image * image_stride + (stored >> block_shift) * block_stride + (stored & (block() - 1)) +
           (std::int64_t{y} * shape.width + x) * pixel_stride;
  }
};

/// Darknet's own order, in which tensors enter and leave the library.
inline Layout planar_layout(const Shape& shape) {
  return {.shape = shape, .image_stride = elements(shape), .block_stride = pixels(shape), .pixel_stride = 1};
}

/// One image of a float tensor. The arithmetic in this folder reads through any type with these two members.
struct FloatReader {
  const float* data = nullptr;
  Layout layout;
  int image = 0;

  NG_PORTABLE const Shape& shape() const { return layout.shape; }
  NG_PORTABLE float operator()(int channel, int y, int x) const { return data[layout.index(image, channel, y, x)]; }
};

}  // namespace nightglass
