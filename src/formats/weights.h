#pragma once

#include <cstdint>

#include "base/file.h"
#include "formats/network.h"

namespace nightglass {

/// Checks that the file is what the network needs, and makes it the source of the stored parameters. The values are
/// read, and checked, only when they are asked for. Throws InputError.
void attach_weights(Network& network, const InputFile& file);

/// Gives the stored parameters reproducible values that keep every layer's output near 1, for timing and tests.
void attach_seeded_weights(Network& network, std::uint32_t seed);

/// A 1xCxHxW input from the same generator: fine noise over coarse blocks, in steps of 1/255.
Tensor seeded_input(Shape shape, std::uint32_t seed);

}  // namespace nightglass
