#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/problems.h"

// The paths in a data.yaml, a .data file or a list were often written on another machine, or for another working
// folder.
namespace nightglass {

/// Without the parts that are ".".
std::filesystem::path without_dots(const std::filesystem::path& path);

/// Where `written` leads from one of the folders once its first parts are cut off. The folder of its split is never
/// cut, or "valid/images" could become all images.
std::optional<std::filesystem::path> find_moved(const std::filesystem::path& written,
                                                std::span<const std::filesystem::path> folders);

/// Finds what a file in `folder` names. That folder comes before the working folder, which may hold another dataset.
struct Locator {
  std::filesystem::path folder;
  std::filesystem::path root{};  ///< The `path` of a data.yaml.

  /// Where it would be if the dataset had not been moved.
  std::vector<std::filesystem::path> places(std::string_view written) const;
  /// Empty if it is nowhere.
  std::filesystem::path find(std::string_view written, const std::string& cited, Problems& problems) const;
};

}  // namespace nightglass
