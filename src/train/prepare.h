#pragma once

#include <filesystem>

#include "formats/problems.h"
#include "nightglass/train.h"
#include "train/rank_placement.h"
#include "train/run_folder.h"

namespace nightglass {

/// Where a run on a dataset goes.
std::filesystem::path prepared_folder(const TrainOptions& options);

/// The iterations between two checkpoints of such a run.
int save_period(int iterations);

Dataset read_for_training(const std::filesystem::path& path, const TrainOptions& options);

/// What `prepare` does, for a run on `ranks` devices. It leaves `folder` locked, and adds its notes to `problems`.
/// Nothing is written unless the dataset, the model and the options are fit for it.
PreparedRun prepare_run(const Dataset& dataset, const std::filesystem::path& model, const TrainOptions& options,
                        const RankPlacement& placement, int ranks, RunFolder& folder, Problems& problems);

}  // namespace nightglass
