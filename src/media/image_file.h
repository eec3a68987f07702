#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "media/pixel_budget.h"
#include "nightglass/image.h"

namespace nightglass {

// `Image::read` and `Image::decode`. Once they know the size, they reserve the pixels in `lease`, unless that is null.
Image read_image(const std::filesystem::path& path, const ReadOptions& options, PixelLease* lease);
Image decode_image(std::span<const std::byte> bytes, const ReadOptions& options, const std::string& name,
                   PixelLease* lease);

}  // namespace nightglass
