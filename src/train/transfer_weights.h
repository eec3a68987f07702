#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/network.h"

namespace nightglass {

/// A weights file for `target`, which is `source` with other classes. The first `loaded_layers` of `source` have their
/// weights attached, and all of those that fit are taken over. In a head they are the filters for the box, for the
/// objectness and for each class whose entry in `known_classes`, its number in `source`, is not negative. The rest
/// start at random.
std::vector<std::byte> transfer_weights(const Network& source, int loaded_layers, Network& target,
                                        std::span<const int> known_classes, std::uint64_t seed);

}  // namespace nightglass
