#pragma once

#include "dataset/copies.h"
#include "dataset/split_record.h"

// The validation images of a dataset that has none.
namespace nightglass {

/// Chooses a fifth of the pictures, with copies on one side and each class on both where that can be. The choice goes
/// by the files' names and contents, so it is the same in every format and place. `earlier`, unless it is empty, has
/// the side that each picture must keep, or kNoPart.
std::vector<bool> choose_held_out(std::span<const Picture> pictures, bool detector, std::span<const Part> earlier = {});

/// Moves all examples out of `split` but those that `record` has as trained on, and their copies, which it decodes the
/// pictures to find. It does nothing if none was trained on, or if no labelled one is left.
std::optional<Split> take_untrained(Split& split, bool detector, const SplitRecord& record,
                                    const DatasetOptions& options, Problems& problems);

/// Moves the chosen examples out of `split`.
Split take_chosen(Split& split, const std::vector<bool>& chosen);

/// The dataset with other images held out, if its own choice would put a picture on another side than `record` has it.
/// None if that is not so, or if no labelled picture would be left to hold out.
std::optional<Dataset> hold_out_as_recorded(const Dataset& dataset, const SplitRecord& record,
                                            const DatasetOptions& options);

}  // namespace nightglass
