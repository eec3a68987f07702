#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "formats/network.h"
#include "formats/problems.h"
#include "nightglass/train.h"
#include "train/augment.h"

namespace nightglass {

// The parts of the recipe that a cfg has no key for.

/// Evaluations without a gain that end a run. The rate falls slowly, and scores are noisy until it has.
inline constexpr int kUsualPatience = 12;

/// Adds to what the prepared cfg asks for.
void complete_augmentation(Augmentation& augmentation, const Split& train);

struct RecipeRequest {
  std::string name;  ///< The model's.
  bool pretrained = false;
  const TrainOptions& options;
  std::shared_ptr<const Device> device;
  int ranks = 1;
};

struct Recipe {
  std::string cfg{};  ///< Its text, with only keys that Darknet knows.
  Size size{};
  int batch = 0;
  int iterations = 0;
};

/// The cfg for training the detector `model` on a dataset that has at least one box. It keeps the layers, and decides
/// all that steers the training. Each decision is noted in `problems`. Throws InputError.
Recipe derive_recipe(Network& model, const Dataset& dataset, const RecipeRequest& request, Problems& problems);

}  // namespace nightglass
