#pragma once

#include "base/random.h"
#include "nightglass/tensor.h"
#include "ops/layout.h"

namespace nightglass {

/// A 1xCxHxW input from the generator of the seeded weights: fine noise over coarse blocks, in steps of 1/255.
inline Tensor seeded_input(Shape shape, std::uint32_t seed) {
  const RandomStream fine(seed, 0);
  const RandomStream coarse(seed, 1);
  Tensor input{{1, shape.channels, shape.height, shape.width}};
  input.values.reserve(elements(shape));
  for (std::int64_t c = 0; c < shape.channels; ++c) {
    for (int y = 0; y < shape.height; ++y) {
      for (int x = 0; x < shape.width; ++x) {
        const std::uint64_t block = (c * 4096 + y / 16) * 4096 + x / 16;
        const std::uint64_t byte = (fine.bits(input.values.size()) >> 58) + 3 * (coarse.bits(block) >> 58);
        input.values.push_back(static_cast<float>(static_cast<double>(byte) / 255));
      }
    }
  }
  return input;
}

}  // namespace nightglass
