#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "distributed/ranks.h"
#include "nightglass/train.h"
#include "train/check.h"
#include "train/rank_placement.h"
#include "train/run_folder.h"

namespace nightglass {

/// What a run starts from, found and checked. All ranks make theirs together, and only the root needs to see the
/// folder. Making them settles the `options` that the files decide.
struct RunInputs {
  /// The cfg says how to train.
  static RunInputs of_data_file(const std::filesystem::path& data, const std::filesystem::path& cfg, Ranks& ranks,
                                const RankPlacement& placement, TrainOptions& options);
  /// The root prepares the folder, and the other ranks get the cfg and the weights from it.
  static RunInputs of_dataset(const Dataset& given, const std::filesystem::path& model, Ranks& ranks,
                              const RankPlacement& placement, TrainOptions& options);

  DataFile data{};  ///< Empty for a dataset.
  std::filesystem::path cfg{};
  std::optional<InputFile> cfg_text{};
  std::optional<InputFile> starting_weights{};  ///< Only for a dataset. Otherwise the options name them.
  std::unique_ptr<RunFolder> folder{};
  bool resumes = false;
  CheckedFiles checked{};
  SplitRecord record{};                ///< Of the run that is resumed.
  std::unique_ptr<Dataset> divided{};  ///< Takes the dataset's place, if an earlier run needs other images held out.
};

}  // namespace nightglass
