#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/os_files.h"
#include "train/checkpoint.h"

namespace nightglass {

/// The files of one run. Each is replaced whole or not at all. Failures throw OutputError.
class RunFolder {
 public:
  /// Files are named after `cfg`, up to its first dot, as in Darknet.
  RunFolder(std::filesystem::path folder, const std::filesystem::path& cfg);

  const std::filesystem::path& folder() const { return folder_; }
  /// NAME_kind.weights
  std::filesystem::path weights(std::string_view kind) const;
  std::filesystem::path state() const { return file("_last.state"); }

  /// A file that a new run would write over, or nothing.
  std::filesystem::path earlier_result() const;
  /// Makes the folder, shows that it can be written, and keeps other runs of this name out while this lives.
  void claim();
  /// Adds ".old" to the files that could pass for this run's, unless it goes on from `starting_weights` in this folder.
  /// The earlier state is retired in any case, so that no one resumes it.
  void retire_earlier_run(const std::filesystem::path& starting_weights) const;

  /// These reach the disk before they take the old file's place.
  void save_weights(std::string_view kind, std::span<const std::byte> bytes) const;
  void save_state(const Checkpoint& checkpoint) const;
  /// NAME_metrics.csv and NAME_chart.png
  void save_metrics(std::span<const IterationRecord> history, int iterations, const std::string& score_name) const;

 private:
  std::filesystem::path file(std::string_view ending) const { return folder_ / (name_ + std::string(ending)); }

  std::filesystem::path folder_;
  std::string name_;
  std::optional<os::FileLock> lock_;
};

}  // namespace nightglass
