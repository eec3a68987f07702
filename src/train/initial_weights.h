#pragma once

#include <cstdint>

#include "formats/network.h"

namespace nightglass {

/// Gives the stored parameters the values that Darknet starts training from.
void attach_initial_weights(Network& network, std::uint64_t seed);

}  // namespace nightglass
