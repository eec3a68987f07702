#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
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

/// Calls `use` with the image of the command line, or else with each that is entered at the prompt. `number` counts
/// from 1. Returns whether all could be read.
bool for_each_entered_image(const Options& options,
                            const std::function<void(const std::string& path, const Image&, int number)>& use);

/// Predicts a few images ahead, and calls `use` in the order of the list. Returns whether all could be read.
bool for_each_prediction(const Model& model, std::span<const std::filesystem::path> images,
                         const PredictOptions& options,
                         const std::function<void(std::size_t index, Size, const Prediction&)>& use);

/// Text that reaches its file as it comes, so that others can follow it. Failures are OutputErrors.
class TextFile {
 public:
  explicit TextFile(std::filesystem::path path, std::ios::openmode mode = std::ios::trunc);
  void write(std::string_view text);

 private:
  std::filesystem::path path_;
  std::ofstream stream_;
};

/// "nan" has a sign where Darknet divides 0 by 0, and scripts look for it.
std::string ratio_text(float ratio);

double seconds_since(std::chrono::steady_clock::time_point start);

}  // namespace nightglass::compat
