#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "nightglass/dataset.h"

namespace nightglass {

/// Writes precision over recall into an existing folder: all.png, and one such as 16-dog.png for each class that has
/// a truth. `iou` is the overlap that the figures asked for. Throws OutputError.
void write_plots(const std::filesystem::path& folder, const DetectorFigures& figures,
                 std::span<const std::string> names, float iou);

struct TrainingCurves {
  struct Point {
    int iteration = 0;
    double value = 0;
  };

  std::string name;
  int iterations = 1;
  std::string score_name;
  std::vector<Point> losses{};  ///< At least one.
  std::vector<Point> scores{};  ///< From 0 to 1.
};

Image plot_training(const TrainingCurves& curves);

}  // namespace nightglass
