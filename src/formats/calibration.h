#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <vector>

#include "formats/model_files.h"
#include "graph/calibration.h"

// The calibration file. docs/int8.md defines its format.
namespace nightglass {

/// "int8" if that is asked for in any case, or by naming a calibration, and otherwise `precision`. Throws ArgumentError
/// for a calibration beside another precision.
std::string implied_precision(const std::string& precision, const std::filesystem::path& calibration);

/// Where a model's calibration is unless one is named: beside the weights, or in the working folder for embedded ones.
std::filesystem::path usual_calibration_path(const ModelFiles& files);

/// The file `given`, or else the usual one if it is there. Throws InputError.
std::optional<ModelFile> find_calibration(const ModelFiles& files, const std::filesystem::path& given);

/// The InputError for a caller that needs one, with the remedy.
[[noreturn]] void fail_missing_calibration(const ModelFiles& files);

/// Throws InputError if the file is damaged, or was made for another network or for other weights than `files` has.
Calibration read_calibration(const InputFile& file, const ModelFiles& files, const Cfg& cfg);

std::vector<std::byte> encode_calibration(const Calibration& calibration, const ModelFiles& files, const Cfg& cfg);

}  // namespace nightglass
