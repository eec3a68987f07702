#pragma once

#include "train/device_trainer.h"

namespace nightglass {

/// The training graph compiled for one input size and one set of frozen layers.
struct DeviceTrainer::TrainingPlan {
  Size size;
  int stopped_layer;
  TrainingGraph training;
  ExecutionPlan plan;
  ArenaPlan arena;
  std::optional<Binding> binding{};
  std::unique_ptr<Queue> queue{};  ///< Its recordings are of this plan alone.
};

}  // namespace nightglass
