#include "train/run_folder.h"

#include <charconv>

#include "base/output.h"
#include "formats/model_files.h"
#include "formats/paths.h"
#include "train/checkpoint.h"

namespace nightglass {

namespace fs = std::filesystem;

void RunFolder::lock() {
  if (lock_) return;
  make_folder(folder_);
  if (const std::error_code refusal = os::write_refusal(folder_))
    fail<OutputError>("{}: cannot be written: {}", folder_.string(), refusal.message());
  try {
    if (lock_.emplace(folder_ / ("." + name_ + ".lock")).try_lock()) return;
  } catch (const std::system_error&) {
    return;  // some file systems have no locks
  }
  fail<OutputError>("{}: another run of {} is writing there now. Stop it, or choose another folder with --out",
                    folder_.string(), name_);
}

fs::path RunFolder::earlier_result() const {
  for (const fs::path& path : {weights("final"), weights("best"), weights("last"), state()}) {
    if (is_there(path)) return path;
  }
  return {};
}

void RunFolder::require_no_earlier_run(bool wants_to_resume) const {
  const fs::path earlier = earlier_result();
  if (earlier.empty()) return;
  fail<InputError>(
      "{}: is from an earlier run. {} another folder with --out, or replace that run with --overwrite",
      earlier.string(),
      wants_to_resume ? "It has no .state file to resume from. Choose" : "Go on with it with --resume, choose");
}

bool RunFolder::holds_run_of(const JobIdentity& job) const {
  bool is_same = false;
  Problems().attempt([&] {  // without a readable state, the files may be anyone's
    const JobIdentity earlier = Checkpoint::read(InputFile::open(state())).job;
    is_same = !earlier.cfg_name.empty() && !earlier.differences(job).has_errors();
  });
  return is_same;
}

std::vector<fs::path> RunFolder::files_at_risk(std::int64_t iteration) const {
  std::vector paths{state(), metrics(), chart(), weights("last"), weights("best"), weights("final"), weights("ema")};
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    const std::string name = entry.path().filename().string();
    std::int64_t number = 0;
    std::from_chars(name.data() + (name.rfind('_') + 1), name.data() + name.size(), number);
    if (number > iteration && entry.path() == weights(std::to_string(number))) paths.push_back(entry.path());
  }
  std::erase_if(paths, [&](const fs::path& path) { return !fs::is_regular_file(path, ignored); });
  return paths;
}

void RunFolder::back_up_earlier_run(const JobIdentity& job, const fs::path& starting_weights, std::int64_t iteration,
                                    Problems& problems) const try {
  const bool is_same_job = holds_run_of(job);
  const auto is_start = [start = os::file_id(starting_weights)](const fs::path& path) {
    return start && os::file_id(path) == start;
  };
  // Darknet's way to resume is to start from the run's own weights. Scripts then expect those to keep their names.
  const bool continues = std::ranges::any_of(files_at_risk(0), is_start);

  for (const fs::path& path : files_at_risk(iteration)) {
    const bool is_best = path == weights("best");
    const bool stays =
        is_start(path) ||
        (continues && (is_best || path == weights("last") || path == weights("final") || path == weights("ema")));
    fs::path backup = fs::path(path) += ".old";
    if (!is_same_job || is_start(path) || is_start(backup) || (continues && is_best)) {
      backup = back_up_permanently(path);
    } else {
      fs::rename(path, backup);
    }
    problems.add(Severity::note, "files of an earlier run, kept under another name", backup.string());
    if (!stays) continue;
    write_file(path, InputFile::open(backup).read_all(fs::file_size(backup)));
    fs::last_write_time(path, fs::last_write_time(backup));
  }
} catch (const fs::filesystem_error& error) {
  fail<OutputError>("{}: cannot be kept under another name: {}", error.path1().string(), error.code().message());
}

std::optional<std::string> find_run_to_resume(const fs::path& folder, const fs::path& cfg) {
  if (is_there(RunFolder(folder, run_name(cfg)).state())) return run_name(cfg);
  // The darknet command and release 0.1 give one name to all cfgs that agree up to the first dot.
  const RunFolder shared(folder, darknet_run_name(cfg));
  if (!is_there(shared.state())) return {};
  const std::string owner = Checkpoint::read(InputFile::open(shared.state())).job.cfg_name;
  if (!owner.empty()) return owner == cfg.filename().string() ? std::optional(shared.name()) : std::nullopt;

  std::error_code ignored;
  for (const fs::path& other : fs::directory_iterator(fs::absolute(cfg, ignored).parent_path(), ignored)) {
    if (other.extension() != ".cfg" || other.filename() == cfg.filename() || darknet_run_name(other) != shared.name())
      continue;
    fail<InputError>("{0}: may be the run of {1} or of {2}. If it is of {1}, rename the files {3}_* to {4}_*",
                     shared.state().string(), cfg.filename().string(), other.filename().string(), shared.name(),
                     run_name(cfg));
  }
  return shared.name();
}

fs::path back_up_permanently(const fs::path& path) try {
  for (int number = 1;; ++number) {
    fs::path backup = fs::path(path) += fmt::format(".old.{}", number);
    if (!os::claim_name(backup)) continue;
    fs::rename(path, backup);
    return backup;
  }
} catch (const std::system_error& error) {
  fail<OutputError>("{}: cannot be kept under another name: {}", path.string(), error.code().message());
}

}  // namespace nightglass
