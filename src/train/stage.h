#pragma once

#include "train/learner.h"

namespace nightglass {

/// The training graph compiled for one input size and one set of frozen layers.
struct Learner::Stage {
  Size size;
  int stopped_layer;
  TrainingGraph training;
  ExecutionPlan plan;
  ArenaPlan arena;
  std::optional<Binding> binding{};
  std::unique_ptr<Queue> queue{};  ///< Its recordings are of this stage alone.
};

}  // namespace nightglass
