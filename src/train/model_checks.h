#pragma once

#include "train/check.h"
#include "train/fit_checks.h"

// Whether a cfg and its weights are fit for training, whatever the dataset.
namespace nightglass {

/// What the dataset has to suit.
struct Requirements {
  NetworkClasses network{};
  std::size_t most_boxes = 0;  ///< In one image; 0 if it is not known.
  std::string most_boxes_source{};
  std::optional<BoxNeeds> boxes{};
};

/// For a cfg that is trained as it is. None if it is too broken to tell.
std::optional<Requirements> check_model(const std::filesystem::path& model, const CheckOptions& options,
                                        const RunSettings& run, Problems& problems);

/// For a model to start from. What training derives, such as its classes and its batch, need not suit the dataset.
std::optional<Requirements> check_starting_model(const std::filesystem::path& model, const CheckOptions& options,
                                                 Problems& problems);

}  // namespace nightglass
