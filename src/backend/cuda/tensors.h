#pragma once

#include "backend/backend.h"
#include "backend/cuda/kernels/view.h"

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

inline Storage storage_of(const DeviceTensor& tensor) {
  return {tensor.address.as<std::byte>(), tensor.layout};
}

inline View view_of(const DeviceTensor& tensor) {
  const Layout& layout = tensor.layout;
  return {.data = (tensor.address + layout.index(0, 0, 0, 0) * element_bytes(layout.type)).as<std::byte>(),
          .shape = layout.shape,
          .image_stride = layout.image_stride,
          .pixel_stride = static_cast<int>(layout.pixel_stride)};
}

}  // namespace nightglass::cuda
