#pragma once

#include <filesystem>
#include <memory>

#include "nightglass/trainer.h"
#include "train/device_trainer.h"
#include "train/rank_placement.h"

namespace nightglass {

/// A copy in memory, since a run reads it again and again, and people edit it meanwhile to try their weights.
InputFile snapshot_of_cfg(const std::filesystem::path& cfg);

/// Checks the options, and opens the files and the device. `more` has what the public options cannot say.
/// All ranks call it together, and it refuses them if their files or options differ.
std::unique_ptr<DeviceTrainer> open_device_trainer(Ranks& ranks, const RankPlacement& placement, const InputFile& cfg,
                                                   const TrainerOptions& options, DeviceTrainerOptions more = {});

}  // namespace nightglass
