#pragma once

#include <cstdint>
#include <span>

#include "nightglass/image.h"

// Orientations are EXIF's numbers from 1 to 8.
namespace nightglass {

inline constexpr int kUpright = 1;

/// The orientation in a block of EXIF data. A block that is damaged or silent about it leaves the picture upright.
int exif_orientation(std::span<const std::uint8_t> exif);

/// The picture as it is meant to be seen. Numbers out of range mean upright, as they do to every viewer.
Image turn_upright(const Image& stored, int orientation);

}  // namespace nightglass
