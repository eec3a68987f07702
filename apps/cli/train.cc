// The subcommands train and prepare.

#include <fmt/core.h>

#include <optional>

#include "base/os_program.h"
#include "console.h"
#include "quiet_ranks.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

/// A bar on a terminal, and in a log a line now and then.
class ProgressPrinter {
 public:
  void start(const TrainStart& run) {
    stop_request_.emplace();
    if (!is_root_) return;
    for (const Problem& problem : run.problems) note(problem.text());
    info_ = run.info;
    note(fmt::format("Training on {}, {}: {} of {} in {}, in {:.0f} MiB. Results go to {}", info_.device,
                     info_.precision, count_of(info_.iterations, "iteration"), count_of(info_.batch, "image"),
                     count_of(info_.subdivisions, "subdivision"), static_cast<double>(info_.bytes) / (1 << 20),
                     run.folder.string()));
    if (info_.ranks > 1)
      note(fmt::format("{} ranks share each batch, and exchange by {}", info_.ranks, info_.exchange));
    if (run.iteration > 0) note(fmt::format("Going on from iteration {}", run.iteration));
    bar_.emplace(info_.iterations, run.iteration);
  }

  bool show(const TrainProgress& progress) {
    if (is_root_) print(progress);
    return !os::StopRequest::has_come();
  }

 private:
  void print(const TrainProgress& progress) {
    constexpr int kLogPeriod = 100;
    const std::string loss = fmt::format("loss {:.4g}", progress.average_loss);
    if (progress.score || (!os::standard_error_is_terminal() && progress.iteration % kLogPeriod == 0)) {
      bar_->hide();
      const std::string score =
          progress.score ? fmt::format(", {} {:.4f}", info_.detector ? "mAP" : "top-1", *progress.score) : "";
      note(fmt::format("Iteration {} of {} after {:.0f} s: {}, rate {:.3g}{}", progress.iteration, info_.iterations,
                       bar_->seconds(), loss, progress.learning_rate, score));
    }
    bar_->show(progress.iteration, loss);
  }

  bool is_root_ = launched_rank() == 0;
  TrainerInfo info_;
  std::optional<ProgressBar> bar_;
  std::optional<os::StopRequest> stop_request_;
};

TrainOptions options_of(const TrainRequest& request) {
  TrainOptions options = request.options;
  if (request.iterations > 0) options.trainer.iterations = request.iterations;
  options.pull = watched_downloads();
  return options;
}

std::optional<TrainResult> train_watched(const TrainRequest& request) {
  ProgressPrinter printer;
  TrainOptions options = options_of(request);
  if (launched_rank() == 0) options.checking = progress_bars();
  options.started = [&](const TrainStart& run) { printer.start(run); };
  options.progress = [&](const TrainProgress& progress) { return printer.show(progress); };
  return leaving_errors_to_rank_0([&] { return train(request.data, request.model, options); });
}

}  // namespace

Status execute(const TrainRequest& request, Format format) {
  const std::optional<TrainResult> result = train_watched(request);
  if (result && launched_rank() == 0) {
    print_report(*result, format);
    if (request.options.tile && !result->report.empty())
      note("It was trained on tiles, so give --tile to detect and eval");
  }
  return !result || result->ending == TrainResult::Ending::stopped ? Status::failure : Status::success;
}

Status execute(const PrepareRequest& request, Format format) {
  const PreparedRun run = [&] {
    TrainOptions options = options_of(request);
    options.checking = progress_bars();
    return prepare(request.data, request.model, options);
  }();
  for (const Problem& problem : run.problems) note(problem.text());
  print_report(run, format);
  return Status::success;
}

}  // namespace nightglass::cli
