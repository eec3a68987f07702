#pragma once

#include <filesystem>
#include <memory>

#include "nightglass/trainer.h"
#include "train/learner.h"

namespace nightglass {

/// Checks the options, and opens the files and the device. `more` has what the public options cannot say.
std::unique_ptr<Learner> open_learner(const std::filesystem::path& cfg, const TrainerOptions& options,
                                      LearnerOptions more = {});

}  // namespace nightglass
