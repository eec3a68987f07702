// The subcommands that take a dataset: check, eval and anchors.

#include <optional>

#include "console.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

/// The bars go with the copy of the options, so an error finds the line clear.
template <class Options>
Options with_progress(Options options) {
  options.progress = progress_bars();
  return options;
}

void note_problems(const std::vector<Problem>& problems) {
  for (const Problem& problem : problems) note(problem.text());
}

}  // namespace

Progress progress_bars() {
  return [bar = std::make_shared<std::optional<ProgressBar>>()](std::size_t done, std::size_t total) {
    if (done == total) return bar->reset();
    if (done == 0) bar->emplace(total);
    if (done > 0) (*bar)->show(done);
  };
}

Status execute(const CheckRequest& request, Format format) {
  CheckOptions options = request.options;
  options.weights = locate_watched(options.weights, Needs::weights);
  const std::filesystem::path cfg = locate_watched(request.cfg, Needs::cfg);
  const CheckReport report = check_dataset(request.data, cfg, with_progress(options));
  note_problems(report.problems);
  print_report(report, format);
  return report.ok ? Status::success : Status::failure;
}

Status execute(const EvalRequest& request, Format format) {
  EvaluateOptions options = request.options;
  options.names = request.model.options.names;
  const Evaluation evaluation = evaluate(request.data, load_model(request.model), with_progress(options));
  note_problems(evaluation.problems);
  print_report(EvalReport{evaluation, options.iou, options.threshold}, format);
  if (!options.plots.empty()) note("The plots are in " + options.plots.string());
  if (!evaluation.report.empty()) note("The report is " + evaluation.report.string());
  return Status::success;
}

Status execute(const AnchorsRequest& request, Format format) {
  const Anchors anchors = find_anchors(request.data, with_progress(request.options));
  note_problems(anchors.problems);
  print_report(AnchorsReport{anchors, request.options.size}, format);
  return Status::success;
}

}  // namespace nightglass::cli
