#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

// A drawn picture or video says in a comment which file it was made from. So a later run knows what it may replace, and
// what is no input. The comment is "nightglass-drawn-1:" and 16 hexadecimal digits; the 1 is the version.
namespace nightglass {

/// The digits are a hash of the way from `folder` to `source`, so no path leaks, and the two can be moved together.
std::string drawn_mark(const std::filesystem::path& source, const std::filesystem::path& folder);

/// Puts it at the end of a JPEG, PNG or WebP file, where no editor keeps it, and into the header of a PPM.
void add_mark(std::vector<std::uint8_t>& encoded, const std::string& mark);

/// Empty if it has none, or is no ordinary file.
std::string read_mark(const std::filesystem::path& path);

}  // namespace nightglass
