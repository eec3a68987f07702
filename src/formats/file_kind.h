#pragma once

#include <cstdint>
#include <string>

#include "base/file.h"

namespace nightglass {

enum class FileKind : std::uint8_t { unknown, cfg, weights, names, list, image, array, data };

/// "a cfg file", ...
std::string describe(FileKind kind);

/// Throws InputError if the file plainly is another of the files that we read, as it is when arguments are swapped.
void reject_other_kinds(const InputFile& file, FileKind expected);

}  // namespace nightglass
