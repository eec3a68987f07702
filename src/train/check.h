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
  bool tile = false;  ///< The boxes then do not shrink with their images.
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

/// The same for a dataset that has been read, and a cfg that was made for it.
CheckedFiles check_for_training(const Dataset& dataset, const std::filesystem::path& cfg, const CheckOptions& options,
                                const RunSettings& run);

}  // namespace nightglass
