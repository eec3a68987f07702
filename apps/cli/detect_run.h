#pragma once

#include <fmt/core.h>

#include <atomic>
#include <optional>
#include <vector>

#include "base/os_program.h"
#include "console.h"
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
  DetectOptions detect{};
  std::optional<DrawFolder> draw_folder{};
  std::optional<CropFolder> crop_folder{};
  std::optional<LabelFolder> label_folder{};
  std::optional<os::StopRequest> stop_request{};  ///< Lets Ctrl-C leave a video that plays.
  std::atomic<bool> has_thrown = false;

  bool should_stop() const { return has_thrown || (stop_request && os::StopRequest::has_come()); }

  /// The path for the report. If someone's own labels were kept, it says so, and there is none.
  static std::filesystem::path reported(const LabelFolder::Written& labels) {
    if (labels.was_kept)
      note(fmt::format("warning: {} is kept: it has labels from a person or of another picture", labels.path.string()));
    return labels.was_kept ? "" : labels.path;
  }
};

/// Prints a report for each frame of the input with this index. Throws if it does not reach the end.
void run_video(DetectRun& run, std::size_t index);

}  // namespace nightglass::cli
