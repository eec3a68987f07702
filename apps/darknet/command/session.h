#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "command/commands.h"
#include "console.h"
#include "nightglass/darknet.h"
#include "nightglass/error.h"
#include "nightglass/system.h"

// What the commands share: opening their files, and speaking of it as Darknet does.
namespace nightglass::compat {

/// On standard error, with the flags that the library's messages name put as this command has them.
void report(std::string_view heading, std::string message);
void warn(std::string message);
void report(std::span<const Problem> problems);

/// Throws InputError, after the line that Darknet's wrappers look for.
void require_file(const std::filesystem::path& path);

// These add what they open to `options.inputs`.

DataEntries open_data(const Options& options);
/// `list` is the .data file's entry for `key`.
std::vector<std::filesystem::path> open_list(const Options& options, const std::filesystem::path& list,
                                             std::string_view key);

enum class Kind { detector, classifier };

/// Loads the model, and prints its layers and its device. Throws ArgumentError if it is of the other kind.
Model open_model(const Options& options, const DataEntries& data, Kind kind);
void print_layers(const ModelInfo& model);
/// " Detection layer: 121 - type = 28 " for each head.
std::string head_lines(const ModelInfo& model);

/// Says why, and adds the path to bad.list.
void report_unreadable(const std::string& path, const Error& error);

/// How a run over pictures went.
struct Tally {
  std::size_t done = 0;
  std::size_t failed = 0;

  /// A run in which every picture failed must not replace an earlier run's files.
  bool has_result() const { return done > 0 || failed == 0; }
};

/// Calls `use` with the image of the command line, or else with each that is entered at the prompt. `number` counts
/// from 1. `announce` gets each path before the file is read.
Tally for_each_entered_image(const Options& options,
                             const std::function<void(const std::string& path, const Image&, int number)>& use,
                             const std::function<void(const std::string& path)>& announce = {});

/// Predicts a few images ahead, and calls `use` in the order of the list.
Tally for_each_prediction(const Model& model, std::span<const std::filesystem::path> images,
                          const PredictOptions& options,
                          const std::function<void(std::size_t index, Size, const Prediction&)>& use);

/// "nan" has a sign where Darknet divides 0 by 0, and scripts look for it.
std::string ratio_text(float ratio);

double seconds_since(std::chrono::steady_clock::time_point start);

}  // namespace nightglass::compat
