#include "train/history.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <fstream>

#include "base/errors.h"
#include "base/output.h"
#include "formats/paths.h"

namespace nightglass {

History::iterator best_record(History& history) {
  const auto best = std::ranges::max_element(history, {}, &IterationRecord::score);
  return best != history.end() && best->has_score() ? best : history.end();
}

void thin_out(History& history, std::int64_t first_unlogged) {
  constexpr int kChartPoints = 1024;
  if (history.empty()) return;
  const int first = history.front().iteration;
  const int last = history.back().iteration;
  // Each stride is a multiple of the earlier ones, so the result does not depend on when the run was stopped.
  const auto stride = static_cast<int>(std::bit_ceil(static_cast<unsigned>(last - first) / kChartPoints));
  const auto first_kept = std::min<std::int64_t>(first_unlogged, last - kChartPoints);
  std::erase_if(history, [&](const IterationRecord& record) {
    return record.iteration < first_kept && (record.iteration - first) % stride != 0 && !record.has_score();
  });
}

MetricsFile::MetricsFile(std::filesystem::path path, const std::string& score_name, const History& history,
                         std::int64_t last)
    : path_(std::move(path)), header_(fmt::format("iteration,loss,average_loss,learning_rate,{}\n", score_name)) {
  if (history.empty()) return;
  std::string text = header_;
  std::ifstream earlier(path_, std::ios::binary);
  for (std::string row; std::getline(earlier, row) && !earlier.eof();) {
    std::int64_t iteration = 0;
    std::from_chars(row.data(), row.data() + row.size(), iteration);
    if (iteration <= logged_ || iteration > last) continue;
    text.append(row).push_back('\n');
    logged_ = iteration;
  }
  earlier.close();
  write_file(path_, text += new_rows(history, last));
}

void MetricsFile::append(const History& history, std::int64_t last) {
  append_to_log(path_, (is_there(path_) ? "" : header_) + new_rows(history, last));
}

std::string MetricsFile::new_rows(const History& history, std::int64_t last) {
  std::string rows;
  for (const IterationRecord& record : history) {
    if (record.iteration <= logged_ || record.iteration > last) continue;
    rows += fmt::format("{},{},{},{},{}\n", record.iteration, record.loss, record.average_loss, record.rate,
                        record.has_score() ? fmt::format("{}", record.score) : "");
    logged_ = record.iteration;
  }
  return rows;
}

}  // namespace nightglass
