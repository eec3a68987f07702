#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/file.h"

namespace nightglass {

/// The lines of a names file, however many. `classes` settles whether blank lines and headings count. Throws
/// InputError.
std::vector<std::string> read_names(const InputFile& file, std::size_t classes, std::vector<std::string>& warnings);

/// "a.names: has 1 name, and a.cfg has 2 classes"
std::string describe_name_count(std::string_view file, std::size_t names, std::string_view source, int classes);
inline constexpr std::string_view kOneNameEach = "; expected one name on a line for each class";

/// One for each class: its number, where it has no name.
std::vector<std::string> with_numbers(std::vector<std::string> names, int classes);

/// "cat, dog and 78 more"
std::string list_names(std::span<const std::string> names);

inline constexpr int kNoClass = -1;

/// Finds a class by its name. Any thread may ask.
class ClassIndex {
 public:
  explicit ClassIndex(std::vector<std::string> names);

  const std::vector<std::string>& names() const { return names_; }
  /// The only class of that name, or else the only one that differs in case, spaces, `_` and `-`. Or kNoClass.
  int find(const std::string& name) const;
  /// The same, but the first of several that have just that name.
  int find_first(const std::string& name) const;

 private:
  struct Namesakes {
    int first = 0;
    int count = 0;
  };

  std::vector<std::string> names_;
  std::unordered_map<std::string, Namesakes> exact_;
  std::unordered_map<std::string, Namesakes> plain_;
};

/// So that "Potted plant" meets "pottedplant".
std::string plain_name(std::string_view name);

}  // namespace nightglass
