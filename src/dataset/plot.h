#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "nightglass/dataset.h"

namespace nightglass {

/// Writes precision over recall into an existing folder: all.png, and one such as 16-dog.png for each class that has
/// a truth. `iou` is the overlap that the figures asked for. Throws OutputError.
void write_plots(const std::filesystem::path& folder, const DetectorFigures& figures,
                 std::span<const std::string> names, float iou);

}  // namespace nightglass
