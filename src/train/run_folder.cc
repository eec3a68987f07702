#include "train/run_folder.h"

#include "base/errors.h"
#include "base/file.h"
#include "base/output.h"
#include "eval/plot.h"

namespace nightglass {

namespace fs = std::filesystem;

RunFolder::RunFolder(fs::path folder, const fs::path& cfg)
    : folder_(std::move(folder)), name_(cfg.filename().string()) {
  name_.resize(std::min(name_.size(), name_.find('.', 1)));
}

fs::path RunFolder::weights(std::string_view kind) const {
  return file(fmt::format("_{}.weights", kind));
}

fs::path RunFolder::earlier_result() const {
  std::error_code ignored;
  for (const fs::path& path : {weights("final"), weights("best"), weights("last"), state()}) {
    if (fs::exists(path, ignored)) return path;
  }
  return {};
}

void RunFolder::claim() {
  make_folder(folder_);
  if (const std::error_code refusal = os::write_refusal(folder_)) {
    fail<OutputError>("{}: cannot be written: {}", folder_.string(), refusal.message());
  }
  bool is_taken = false;
  try {
    is_taken = !lock_.emplace(folder_ / ("." + name_ + ".lock")).try_lock();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): some file systems have no locks
  }
  if (is_taken) {
    fail<OutputError>("{}: another run of {} is writing there now. Stop it, or choose another folder with --out",
                      folder_.string(), name_);
  }
}

void RunFolder::retire_earlier_run(const fs::path& starting_weights) const {
  std::error_code ignored;
  std::vector paths{state()};
  if (starting_weights.empty() || !fs::equivalent(fs::absolute(starting_weights).parent_path(), folder_, ignored))
    paths.insert(paths.end(), {weights("last"), weights("best"), weights("final"), weights("ema")});
  for (const fs::path& path : paths) {
    if (fs::is_regular_file(path, ignored)) fs::rename(path, fs::path(path) += ".old", ignored);
  }
}

void RunFolder::save_weights(std::string_view kind, std::span<const std::byte> bytes) const {
  write_file(weights(kind), bytes, os::Durability::power_cut);
}

void RunFolder::save_state(const Checkpoint& checkpoint) const {
  write_file(state(), checkpoint.encode(), os::Durability::power_cut);
}

void RunFolder::save_metrics(std::span<const IterationRecord> history, int iterations,
                             const std::string& score_name) const {
  std::string csv = fmt::format("iteration,loss,average_loss,learning_rate,{}\n", score_name);
  TrainingCurves curves{name_, iterations, score_name};
  for (const auto& [iteration, loss, average_loss, rate, score] : history) {
    const bool scored = score != IterationRecord::kNoScore;
    csv += fmt::format("{},{},{},{},{}\n", iteration, loss, average_loss, rate, scored ? fmt::format("{}", score) : "");
    curves.losses.push_back({iteration, average_loss});
    if (scored) curves.scores.push_back({iteration, score});
  }
  write_file(file("_metrics.csv"), std::as_bytes(std::span(csv)));
  if (!history.empty()) plot_training(curves).write(file("_chart.png"));
}

}  // namespace nightglass
