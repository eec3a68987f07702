#pragma once

#include "ops/sampling.h"

namespace nightglass::cpu {

/// RGB or BGR in three adjacent bytes, as cameras and codecs give it.
bool is_packed_colour(const ops::Pixels& image);

/// ops::sample, bit for bit, for a row of such a frame that is not in the border. The channels come out interleaved.
void sample_packed_row(const Frame& frame, int y, float* out);

}  // namespace nightglass::cpu
