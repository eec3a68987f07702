#pragma once

#include <filesystem>
#include <map>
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
  bool has(const std::string& key) const { return entries_.contains(key); }
  void erase(const std::string& key) { entries_.erase(key); }

  /// Empty if the key is absent.
  std::string text(const std::string& key) const { return has(key) ? entries_.at(key).value : ""; }
  /// None if the key is absent. Throws InputError unless it is a whole number of at least 1.
  std::optional<int> count(const std::string& key) const;
  /// The file that the key names. Throws InputError if there is no such key, or with the places tried.
  std::filesystem::path file(const std::string& key) const;

  // These two need the key to be there.

  /// In the working folder, and then beside this file.
  std::vector<std::filesystem::path> places(const std::string& key) const;
  /// To start a message with: "obj.data:3: classes=2".
  std::string cite(const std::string& key) const;

 private:
  struct Entry {
    std::string value;
    int line = 0;
  };

  void add(std::string_view text, int line, Problems& problems);

  std::filesystem::path path_;
  std::map<std::string, Entry> entries_;
};

}  // namespace nightglass
