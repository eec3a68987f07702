#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "formats/names.h"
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

/// `image_size` is called only if the file gives no size, and what it throws is passed on.
VocLabels read_voc(const std::filesystem::path& path, const ClassIndex& classes, FunctionRef<Size()> image_size,
                   Problems& problems);

/// The names of its objects. None if it cannot be read, which `read_voc` reports.
std::vector<std::string> read_voc_names(const std::filesystem::path& path);

}  // namespace nightglass
