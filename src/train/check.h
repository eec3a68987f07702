#pragma once

#include <filesystem>

#include "dataset/dataset.h"

namespace nightglass {

/// Where a run departs from what its files say.
struct RunSettings {
  std::optional<int> iterations{};
  bool uses_backup = true;
  bool uses_names = true;
  bool uses_valid = true;
};

struct CheckedFiles {
  CheckReport report{};
  Problems problems{};  ///< Those of the report, to add to.
  Split train{};
  std::vector<std::filesystem::path> inputs{};  ///< The lists, the names and the images.
};

/// All that can be said of a training job from its files alone. With a `run`, faults of files that it will not read
/// are only warnings.
CheckedFiles check_for_training(const std::filesystem::path& data, const std::filesystem::path& cfg,
                                const CheckOptions& options, const std::optional<RunSettings>& run = {});

}  // namespace nightglass
