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

/// What the model to start from has been trained on, if it is a run.
SplitRecord starting_record(const std::filesystem::path& model, const TrainOptions& options);

/// What `prepare` does, for a run on `ranks` devices and a dataset whose split follows the starting `record`. It leaves
/// `folder` locked, and adds its notes to `problems`. Nothing is written unless the dataset, the model and the options
/// are fit for it.
PreparedRun prepare_run(const Dataset& dataset, const std::filesystem::path& model, SplitRecord record,
                        const TrainOptions& options, const RankPlacement& placement, int ranks, RunFolder& folder,
                        Problems& problems);

/// Brings a resumed run's `record`, names and lists up to date with its dataset. `has_changed` says that the classes or
/// the training pictures are not the checkpoint's.
void update_prepared_files(const Dataset& dataset, SplitRecord record, bool has_changed, int iterations, int threads,
                           const RunFolder& folder, Problems& problems);

/// For a run on a .data file in a prepared folder, whose lists may have been edited: adds its pictures to the record.
void record_training(const JobIdentity& job, const RunFolder& folder);

}  // namespace nightglass
