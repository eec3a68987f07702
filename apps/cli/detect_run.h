#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/os_program.h"
#include "reports.h"
#include "requests.h"

namespace nightglass::cli {

/// One run of detect or classify over its inputs.
struct DetectRun {
  const Inputs& options;
  Format format;
  std::vector<Input> inputs;
  Model model;
  std::vector<Stage> stages{};
  std::optional<DrawFolder> draw_folder{};
  std::optional<os::StopRequest> stop_request{};  ///< Lets Ctrl-C leave a video that plays.
  std::atomic<bool> has_thrown = false;

  bool should_stop() const { return has_thrown || (stop_request && os::StopRequest::has_come()); }

  /// Of a PipelineItem or a VideoFrame.
  template <class Results>
  Report report(const Subject& subject, const Results& results) const {
    if (model.info().detector) return DetectReport{subject, results.detections};
    return ClassifyReport{subject, results.classes};
  }
};

/// Prints a report for each frame of the input with this index. Throws if it does not reach the end.
void run_video(DetectRun& run, std::size_t index);

}  // namespace nightglass::cli
