#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/file.h"

namespace nightglass {

/// The lines of a names file, however many. `classes` settles whether blank lines and headings count. Throws
/// InputError.
std::vector<std::string> read_names(const InputFile& file, std::size_t classes, std::vector<std::string>& warnings);

}  // namespace nightglass
