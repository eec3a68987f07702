#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace nightglass::cli {

/// A path in `folder` for each input's drawn picture. It has the input's name, with a number added if that would be
/// another's, or would replace an input.
std::vector<std::filesystem::path> name_drawn_pictures(std::span<const std::filesystem::path> inputs,
                                                       const std::filesystem::path& folder);

}  // namespace nightglass::cli
