#pragma once

#include <filesystem>

#include "nightglass/dataset.h"
#include "train/prepared_files.h"

namespace nightglass {

/// Adds a dataset in the form that Darknet reads: the .data file, the names and the lists. A picture is listed where it
/// is, if Darknet would find the same pixels and labels there. Any other gets a link or a converted copy in `folder`,
/// with a label file beside that. `dataset` must outlive `files`.
void add_darknet_dataset(const Dataset& dataset, const std::filesystem::path& folder, int save_period, int threads,
                         PreparedFiles& files, Problems& problems);

}  // namespace nightglass
