#pragma once

#include "library/abi.h"
#include "library/boundary.h"
#include "nightglass/image.h"

namespace nightglass::compat {

inline ImageView view_of(const abi::Image& image) {
  constexpr auto kFloat = static_cast<std::ptrdiff_t>(sizeof(float));
  return {.data = required(image.data, "the image's data"),
          .width = image.width,
          .height = image.height,
          .channels = image.channels,
          .sample = Sample::float32,
          .strides = Strides{kFloat * image.width, kFloat, kFloat * image.width * image.height}};
}

}  // namespace nightglass::compat
