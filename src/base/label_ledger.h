#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <unordered_set>

namespace nightglass {

/// Writes label files, and tells its own from a person's. A label file has no room for a comment, so each folder has a
/// hidden list of the checksums of those that were written here. One thread uses it at a time.
class LabelLedger {
 public:
  /// Returns false, and changes nothing, if the file has other text that was not written here for this `owner`.
  /// The owner is what the labels describe, where the file's name does not settle that.
  bool write(const std::filesystem::path& path, std::string_view text, std::string_view owner = "");
  /// The same, whatever the file holds.
  void replace(const std::filesystem::path& path, std::string_view text, std::string_view owner = "");
  /// Whether `write` could replace the file with any text.
  bool is_free(const std::filesystem::path& path, std::string_view owner = "");

 private:
  bool is_listed(const std::filesystem::path& path, std::string_view text, std::string_view owner);
  void add_to_list(const std::filesystem::path& path, std::string_view text, std::string_view owner);

  std::map<std::filesystem::path, std::unordered_set<std::string>> lists_;  // those that had to be read
};

}  // namespace nightglass
