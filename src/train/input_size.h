#pragma once

#include <vector>

#include "formats/network.h"
#include "formats/problems.h"
#include "nightglass/dataset.h"

namespace nightglass {

/// The sizes of a split's boxes as a network with this input sees them, in its pixels.
std::vector<Anchor> box_sizes(const Split& split, Size input, bool letterbox, bool tile);

/// An input with about as many pixels as the model's own, and with the pictures' proportions. It is larger if many
/// boxes would otherwise be too small to find. `train` has at least one box.
Size choose_input_size(const Network& model, const Split& train, bool tile, Problems& problems);

}  // namespace nightglass
