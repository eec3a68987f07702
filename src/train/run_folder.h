#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/os_files.h"
#include "train/job_identity.h"

namespace nightglass {

/// The names of one run's files, and its right to write them. Failures throw OutputError.
class RunFolder {
 public:
  RunFolder(std::filesystem::path folder, std::string name) : folder_(std::move(folder)), name_(std::move(name)) {}

  const std::filesystem::path& folder() const { return folder_; }
  const std::string& name() const { return name_; }
  /// NAME_kind.weights
  std::filesystem::path weights(std::string_view kind) const { return file(std::string(kind) + ".weights"); }
  /// NAME.cfg for ".cfg"
  std::filesystem::path named(std::string_view extension) const { return folder_ / (name_ + std::string(extension)); }
  std::filesystem::path state() const { return file("last.state"); }
  std::filesystem::path metrics() const { return file("metrics.csv"); }
  std::filesystem::path chart() const { return file("chart.png"); }
  std::filesystem::path split_record() const { return folder_ / SplitRecord::kFileName; }
  std::filesystem::path report() const { return folder_ / "report"; }

  /// Makes the folder, and locks out other runs of this name while this lives.
  void lock();
  /// A file that shows an earlier run of this name, or nothing.
  std::filesystem::path earlier_result() const;
  /// Throws an InputError with the remedies if there is one.
  void require_no_earlier_run(bool wants_to_resume) const;
  /// Whether the folder has a checkpoint that `job` could resume.
  bool holds_run_of(const JobIdentity& job) const;
  /// The files in the folder that a run from `iteration` on may write over.
  std::vector<std::filesystem::path> files_at_risk(std::int64_t iteration) const;
  /// Gives those files other names before a new run of `job` begins, and notes each in `problems`. Only an earlier
  /// result of the same job is replaced by a later call.
  void back_up_earlier_run(const JobIdentity& job, const std::filesystem::path& starting_weights,
                           std::int64_t iteration, Problems& problems) const;

 private:
  std::filesystem::path file(const std::string& ending) const { return folder_ / (name_ + "_" + ending); }

  std::filesystem::path folder_;
  std::string name_;
  std::optional<os::FileLock> lock_;
};

/// The name of the run in `folder` that `cfg` can resume. Throws InputError if it may be another cfg's.
std::optional<std::string> find_run_to_resume(const std::filesystem::path& folder, const std::filesystem::path& cfg);

/// Renames the file to the first free one of NAME.old.1, NAME.old.2 and so on, and returns that.
std::filesystem::path back_up_permanently(const std::filesystem::path& path);

}  // namespace nightglass
