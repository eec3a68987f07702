#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/paths.h"

namespace nightglass {

bool has_image_extension(const std::filesystem::path& path);
bool has_list_extension(const std::filesystem::path& path);

/// In order of their paths. Hidden files are left out, with the "._" twins that macOS leaves, and so are pipes.
/// Throws InputError.
std::vector<std::filesystem::path> files_below(const std::filesystem::path& root);

struct ListEntry {
  std::string written;
  int line = 0;
};

/// Without blank lines and comments. Throws InputError.
std::vector<ListEntry> list_entries(const InputFile& file);

/// The same, and throws InputError if there are none.
std::vector<ListEntry> read_image_list(const std::filesystem::path& list);

/// Where the entries lead from the working folder or from `folders`. One that is nowhere gets its error when it is
/// read.
std::vector<std::filesystem::path> find_entries(std::span<const ListEntry> entries,
                                                std::span<const std::filesystem::path> folders);

}  // namespace nightglass
