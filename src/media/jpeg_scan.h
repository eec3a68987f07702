#pragma once

#include <optional>

#include "ops/coded_picture.h"

struct jpeg_decompress_struct;

namespace nightglass {

/// Takes a JPEG in memory whose header libjpeg has just read. None unless it is a baseline picture of a usual kind,
/// with all its markers in place.
std::optional<JpegScan> extract_scan(const jpeg_decompress_struct& codec);

}  // namespace nightglass
