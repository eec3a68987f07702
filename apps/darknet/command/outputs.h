#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/label_ledger.h"
#include "base/output.h"

// Darknet fixes the names of most outputs. These classes write under those names without costing the user a file.
namespace nightglass::compat {

/// Throws ArgumentError if two outputs of one run are the same file. An empty path is no output.
void require_different(const std::filesystem::path& one, const std::filesystem::path& other);

/// Appends all further messages and results to a file. Throws if that cannot be written, is an input, or is plainly no
/// log.
void start_log(const std::filesystem::path& file);

/// A JSON array that is written an element at a time. The file appears at `commit`.
class JsonArrayFile {
 public:
  explicit JsonArrayFile(const std::filesystem::path& path, std::string separator = ", \n", std::string end = "\n]");

  void add(std::string_view element);
  void commit();

 private:
  OutputFile file_;
  std::string separator_;
  std::string end_;
  bool empty_ = true;
};

/// predictions.jpg, which each image replaces.
class PredictionsFile {
 public:
  static constexpr const char* kName = "predictions.jpg";

  /// Call before an image is read. A list can name predictions.jpg itself after it was replaced, so then the file gets
  /// back the bytes that it had before the run, and is not written again.
  void expect_input(const std::filesystem::path& image);
  /// A failure is only a warning: many run the command in a read-only folder, for its text alone.
  void write(std::span<const std::byte> jpeg);

 private:
  bool is_input_ = false;
  bool written_ = false;
  std::optional<std::string> original_;
};

/// The label files of -save_labels. Labels that it did not write itself are first copied to NAME.txt.bak.
class LabelWriter {
 public:
  /// Where Darknet writes an image's labels, which is fewer places than training looks in.
  static std::filesystem::path path_for(const std::string& image);

  /// Throws ArgumentError if the label file is an input, or holds another image's labels from this run.
  void write(const std::string& image, std::string_view lines);

 private:
  std::map<std::filesystem::path, std::filesystem::path> images_;  // by label file
  LabelLedger ledger_;
};

}  // namespace nightglass::compat
