#pragma once

#include <filesystem>

#include "base/function_ref.h"
#include "dataset/dataset.h"
#include "formats/network.h"
#include "nightglass/dataset.h"

namespace nightglass {

/// Where a run departs from what its files say.
struct RunSettings {
  std::optional<int> iterations{};
  bool uses_backup = true;
};

struct CheckedFiles {
  CheckReport report{};
  Problems problems{};  ///< Those of the report, to add to.
  Dataset train{};
};

/// All that can be said of a training job from its files alone. `check_network` is for what only a trainer knows, and
/// may throw InputError.
CheckedFiles check_training_files(const std::filesystem::path& data, const std::filesystem::path& cfg,
                                  const CheckOptions& options, const RunSettings& run,
                                  FunctionRef<void(Network&, Problems&)> check_network);

}  // namespace nightglass
