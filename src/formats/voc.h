#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "formats/problems.h"
#include "nightglass/detection.h"
#include "nightglass/image.h"

namespace nightglass {

/// The objects of a Pascal VOC file that are right: each has a size and touches the image, and is not clipped.
struct VocLabels {
  Size size{};  ///< What the file's pixels refer to. Zero if it cannot be read.
  std::vector<Truth> truths{};
  std::vector<Truth> difficult{};
};

/// Classes are looked up in `names`. `image_size` is called only if the file gives no size, and what it throws is
/// passed on.
VocLabels read_voc(const std::filesystem::path& path, std::span<const std::string> names,
                   FunctionRef<Size()> image_size, Problems& problems);

}  // namespace nightglass
