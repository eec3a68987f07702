#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "reports.h"
#include "requests.h"
#include "sources.h"

namespace nightglass::cli {

/// What detect and classify do with each image or frame.
struct Examination {
  const Model& model;
  const Inputs& inputs;
  Format format;
  std::optional<DetectOptions> detect;  ///< Without these, `report` gets no detections.
  std::function<Report(const Subject& subject, const Image& image, const std::vector<Detection>& found)> report;
};

/// Prints a report for each frame, and returns whether all went well. It ends early once `should_stop` says so.
bool examine_video(const Source& source, const Examination& examination, const std::function<bool()>& should_stop);

}  // namespace nightglass::cli
