#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

// A run's losses and scores: what a checkpoint keeps of them, and the CSV file that has them all.
namespace nightglass {

struct IterationRecord {
  static constexpr float kNoScore = -1;

  std::int32_t iteration = 0;
  float loss = 0;
  float average_loss = 0;
  float rate = 0;
  float score = kNoScore;

  bool has_score() const { return score != kNoScore; }
};

using History = std::vector<IterationRecord>;

/// The first record with the highest score, or the end if none has a score.
History::iterator best_record(History& history);

/// Drops the records that the chart has no room for, so that late checkpoints cost no more than early ones. Those
/// with a score stay, and so do those from `first_unlogged` on.
void thin_out(History& history, std::int64_t first_unlogged);

/// NAME_metrics.csv, which grows by a row for each iteration. Failures throw OutputError.
class MetricsFile {
 public:
  /// Keeps the rows that the file has up to iteration `last`. A killed run may have left more, or part of one.
  MetricsFile(std::filesystem::path path, const std::string& score_name, const History& history, std::int64_t last);

  /// Appends the rows that the file lacks, up to iteration `last`.
  void append(const History& history, std::int64_t last);

 private:
  std::string new_rows(const History& history, std::int64_t last);

  std::filesystem::path path_;
  std::string header_;
  std::int64_t logged_ = 0;
};

}  // namespace nightglass
