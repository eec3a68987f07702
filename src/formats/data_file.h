#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/problems.h"

namespace nightglass {

/// The `key=value` lines that name the parts of a dataset.
class DataFile {
 public:
  /// Throws InputError if it is no .data file at all.
  static DataFile read(const std::filesystem::path& path, Problems& problems);

  const std::filesystem::path& path() const { return path_; }
  bool has(std::string_view key) const { return find(key) != nullptr; }

  void erase(std::string_view key) {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.key == key; });
  }

  /// Empty if the key is absent.
  std::string text(std::string_view key) const { return has(key) ? find(key)->value : ""; }
  /// None if the key is absent. Throws InputError unless it is a whole number of at least 1.
  std::optional<int> count(std::string_view key) const;
  /// The file that the key names. Throws InputError if there is no such key, or with the places tried.
  std::filesystem::path file(std::string_view key) const;

  // These two need the key to be there.

  /// In the working folder, and then beside this file.
  std::vector<std::filesystem::path> places(std::string_view key) const;
  /// To start a message with: "obj.data:3: classes=2".
  std::string cite(std::string_view key) const;

 private:
  struct Entry {
    std::string key;
    std::string value;
    int line = 0;
  };

  const Entry* find(std::string_view key) const;
  void add(std::string_view text, int line, Problems& problems);

  std::filesystem::path path_;
  std::vector<Entry> entries_;
};

}  // namespace nightglass
