#pragma once

#include <filesystem>

#include "reports.h"
#include "requests.h"

namespace nightglass::cli {

enum class Status { success = 0, failure = 1, wrong_usage = 2 };

/// Parses the command line, and executes the subcommand that it names. Throws ArgumentError for wrong usage.
Status dispatch(const std::vector<std::string>& arguments);

Status execute(const DetectRequest& request, Format format);
Status execute(const ClassifyRequest& request, Format format);
Status execute(const RunRequest& request, Format format);
Status execute(const ExportRequest& request, Format format);
Status execute(const QuantizeRequest& request, Format format);
Status execute(const InfoRequest& request, Format format);
Status execute(const BenchRequest& request, Format format);
Status execute(const CheckRequest& request, Format format);
Status execute(const TrainRequest& request, Format format);
Status execute(const PrepareRequest& request, Format format);
Status execute(const EvalRequest& request, Format format);
Status execute(const AnchorsRequest& request, Format format);
Status execute(const PullRequest& request, Format format);
Status execute(const ServeRequest& request, Format format);
Status execute(const DoctorRequest& request, Format format);

/// What `serve` runs on, for `doctor`. Throws Error if that is absent.
std::string server_library();

/// What the CPU's lower precisions do for the embedded model, for `doctor`.
std::vector<PrecisionGain> time_demo_precisions();

// What they share.

/// Also reports the model's warnings, and the device and precision that were chosen.
Model load_model(const ModelChoice& choice);
/// `locate`, with word of any download.
std::filesystem::path locate_watched(const std::filesystem::path& given, Needs needs);
/// With a line and a bar for each download.
PullOptions watched_downloads(const std::string& mirror = "");
/// A bar for each pass over the images.
Progress progress_bars();
void print_report(const Report& report, Format format);
/// To standard error, and as JSON to standard output too.
void print_failure(const FailureReport& failure, Format format);

}  // namespace nightglass::cli
