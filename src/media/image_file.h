#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "media/deferred_pixels.h"
#include "media/pixel_budget.h"
#include "nightglass/image.h"

namespace nightglass {

// `Image::read` and `Image::decode`. Once they know the size, they reserve the pixels in `lease`, unless that is null.
// With a `demand` that is not set yet, the image is deferred if a device could decode it.
Image read_image(const std::filesystem::path& path, const ReadOptions& options, PixelLease* lease,
                 const PixelDemand& demand = nullptr);
Image decode_image(std::span<const std::byte> bytes, const ReadOptions& options, const std::string& name,
                   PixelLease* lease, const PixelDemand& demand = nullptr);

/// Whether the file's first bytes are those of a format that can be read.
bool starts_as_image(const std::filesystem::path& path);

/// The bytes that `Image::write` would write to `path`.
std::vector<std::uint8_t> encode_image(const ImageView& image, const std::filesystem::path& path);

}  // namespace nightglass
