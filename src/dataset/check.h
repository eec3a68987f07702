#pragma once

#include <filesystem>

#include "nightglass/dataset.h"

namespace nightglass {

/// All that can be said of a training job from its files alone.
CheckReport check_training_files(const std::filesystem::path& data, const std::filesystem::path& cfg,
                                 const CheckOptions& options);

}  // namespace nightglass
