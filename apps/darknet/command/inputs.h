#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "command/commands.h"
#include "nightglass/darknet.h"

// Opening a command's files. Each `open_` function adds what it opens to `options.inputs`.
namespace nightglass::compat {

/// Throws InputError, after the line that Darknet's wrappers look for.
void require_file(const std::filesystem::path& path);

DataEntries open_data(const Options& options);
/// `list` is the .data file's entry for `key`.
std::vector<std::filesystem::path> open_list(const Options& options, const std::filesystem::path& list,
                                             std::string_view key);

enum class Kind { detector, classifier };

/// Loads the model, and prints its layers and its device. Throws ArgumentError if it is of the other kind.
Model open_model(const Options& options, const DataEntries& data, Kind kind);

}  // namespace nightglass::compat
