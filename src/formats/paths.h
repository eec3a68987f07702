#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "base/file.h"

// From a path that someone wrote in a list, a .data file or a cfg to the file that they meant.
namespace nightglass {

/// The path without what Windows, a shell or a file manager did to it: quotes, backslashes, `My\ Drive`, `~/`, file://.
std::filesystem::path plain_path(std::string_view written);

/// Where a path may lead: from the working folder first, and then from each of `folders`. Each is the plain path,
/// unless a file has just the name that is written.
std::vector<std::filesystem::path> places_for(std::string_view written, std::span<const std::filesystem::path> folders);

/// Chooses among places. Any thread may call it.
class FileFinder {
 public:
  /// The first place that exists. Else the first that would on Windows, where case does not count. Else the first.
  std::filesystem::path find(std::span<const std::filesystem::path> places) const;

 private:
  /// By their lower case. Empty for one that several have.
  using Names = std::map<std::string, std::filesystem::path>;

  std::optional<std::filesystem::path> in_any_case(const std::filesystem::path& path) const;
  const Names& names_in(const std::filesystem::path& folder) const;

  mutable std::mutex mutex_;
  mutable std::map<std::filesystem::path, Names> folders_;  // so that a long list reads each only once
};

/// As FileFinder::find, for one file.
std::filesystem::path first_existing(std::span<const std::filesystem::path> places);

/// For a path that leads nowhere, as it does when a dataset comes from another machine or out of an archive: a sentence
/// to append, if the path would lead to a file without its first folders.
std::string hint_if_moved(std::string_view written, std::span<const std::filesystem::path> folders);

/// "a, b and c"
std::string list_places(std::span<const std::filesystem::path> places);

}  // namespace nightglass
