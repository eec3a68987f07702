#pragma once

#include <string>
#include <vector>

#include "formats/network.h"

namespace nightglass {

/// A layer that training starts its backward pass from.
struct LossLayer {
  int layer = 0;
  Operation op;                ///< Derives from ops::Loss, whose `most_truths` is the same for all layers.
  std::vector<float> table{};  ///< As `op` wants it.
  TensorId input = 0;
  TensorId target = 0;  ///< What its delta belongs to: for a softmax, that is the softmax's own input.
};

/// Throws InputError if there is none, or one that cannot be trained.
std::vector<LossLayer> loss_layers(Network& network);

/// A message for each key of the cfg that would change training in Darknet and does not here.
/// Throws InputError for those without which the result would be of no use.
std::vector<std::string> ignored_training_keys(Cfg& cfg);

}  // namespace nightglass
