#pragma once

#include <cstddef>
#include <string>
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

}  // namespace nightglass
