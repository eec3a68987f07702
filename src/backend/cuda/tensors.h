#pragma once

#include <numeric>

#include "backend/backend.h"
#include "backend/cuda/kernels/convolution.h"
#include "base/errors.h"

// Which tensors the tuned kernels can take, and how they see them.
namespace nightglass::cuda {

/// Whether it is channels-last in `type`, and can be read `channels` channels at a time.
inline bool is_readable(const Layout& layout, ElementType type, int channels = kBlock) {
  return layout.type == type && layout.block() >= channels && layout.block_stride == layout.block() &&
         layout.starts_on_block() && layout.image_stride == layout.pixel_stride * pixels(layout.shape);
}

inline bool is_writable(const Layout& layout, ElementType type) {
  return is_readable(layout, type) && layout.owns_its_blocks();
}

/// How many channels of `type` a chunk of 16 bytes has.
inline int chunk_channels(ElementType type) {
  return static_cast<int>(kChunkBytes / element_bytes(type));
}

/// Whether a GEMM with these operands can have it as its residual. fp16 and bytes mix.
inline bool suits_epilogue(const Layout& layout, ElementType operands) {
  const auto mixes = [](ElementType type) { return type == ElementType::float16 || type == ElementType::uint8; };
  return is_readable(layout, mixes(operands) && mixes(layout.type) ? layout.type : operands);
}

/// Whether it can write the step's output, and read its residual.
inline bool suits_epilogue(const Step& step) {
  const ElementType operands = step.inputs[0].type;
  return suits_epilogue(step.output, operands) && step.output.owns_its_blocks() &&
         (step.inputs.size() < 2 || suits_epilogue(step.inputs[1], operands));
}

/// The pixels of a batch, which kernels count in an int.
inline int batch_rows(std::int64_t image_rows, int batch, int layer) {
  if (image_rows * batch > std::int64_t{1} << 30) {
    fail<DeviceError>("layer {} has {} pixels in a batch of {}, and CUDA can take 2^30. Use a smaller batch", layer,
                      image_rows * batch, batch);
  }
  return static_cast<int>(image_rows * batch);
}

/// How many neighbouring groups must be joined, with zeros between them, to have whole blocks.
inline int groups_for_whole_blocks(const ops::Convolution& op, int channels) {
  return kBlock / std::gcd(kBlock, std::gcd(channels / op.groups, op.filters / op.groups));
}

inline Storage storage_of(const DeviceTensor& tensor) {
  return {tensor.address.as<std::byte>(), tensor.layout};
}

inline View view_of(const DeviceTensor& tensor) {
  const Layout& layout = tensor.layout;
  return {.data = (tensor.address + layout.index(0, 0, 0, 0) * element_bytes(layout.type)).as<std::byte>(),
          .shape = layout.shape,
          .image_stride = layout.image_stride,
          .pixel_stride = static_cast<int>(layout.pixel_stride),
          .quantization = layout.quantization,
          .levels_in_one = layout.quantization ? 1 / layout.quantization.scale : 0,
          .zero_level = static_cast<float>(layout.quantization.zero_point)};
}

}  // namespace nightglass::cuda
