#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace nightglass {

struct ListEntry {
  std::string written;
  int line = 0;
};

/// Without blank lines and comments. Throws InputError, also if that leaves nothing.
std::vector<ListEntry> read_image_list(const std::filesystem::path& list);

/// Where a path that was written in a file may lead: from the working folder first, and then from each of `folders`.
/// Quotes are removed, and backslashes are taken as separators unless a file has them in its name.
std::vector<std::filesystem::path> places_for(std::string_view written, std::span<const std::filesystem::path> folders);

/// The first place that exists, or else the first.
std::filesystem::path first_existing(std::span<const std::filesystem::path> places);

/// "a, b and c"
std::string list_places(std::span<const std::filesystem::path> places);

}  // namespace nightglass
