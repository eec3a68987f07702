#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/file.h"

namespace nightglass {

enum class FileKind : std::uint8_t { unknown, cfg, weights, names, list, image, array, data, calibration };

inline constexpr std::string_view kCalibrationMagic = "NGCALIB\n";

/// "a cfg file", ...
std::string describe(FileKind kind);

/// Throws InputError that says what the file is, if it is plainly something else: a WrongFileType, or another of the
/// files that we read, as when arguments are swapped.
void reject_other_kinds(const InputFile& file, FileKind expected);

}  // namespace nightglass
