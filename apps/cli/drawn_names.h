#pragma once

#include <filesystem>
#include <span>

#include "sources.h"

namespace nightglass::cli {

/// Gives each source a path in `folder` for its drawn picture or video. It has the input's name, with a number added if
/// that would be another's, or would replace an input.
void name_drawn_files(std::span<Source> sources, const std::filesystem::path& folder);

}  // namespace nightglass::cli
