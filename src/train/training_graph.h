#pragma once

#include <cstdint>
#include <vector>

#include "formats/network.h"

namespace nightglass {

/// A network with its losses, its backward pass and its update, for one input size.
struct TrainingGraph {
  struct Learnable {
    ParameterId value = 0;
    ParameterId delta = 0;
    std::vector<ParameterId> optimizer{};  ///< The velocity, then Adam's squares if it is in use.
    std::optional<ParameterId> average{};
    bool accumulates = false;  ///< Its delta may be left over after an update.
  };

  struct Loss {
    int layer = 0;
    ParameterId sums = 0;  ///< An ops::LossSums for each image.
    TensorId delta = 0;
    float iou_weight = 0;  ///< Of the mean of 1 - IoU, in the cost.
    int region_slots = 1;
  };

  Graph graph;
  /// This many nodes at the start work on the weights alone, and run once for each update.
  std::size_t preparing_nodes = 0;
  /// The update is this many nodes at the end. Those in between run for each mini-batch.
  std::size_t update_nodes = 0;
  /// Parameters below this carry a run's state, and are the same in every graph of one cfg.
  ParameterId persistent_parameters = 0;
  std::vector<Learnable> learnables{};
  std::vector<ParameterId> rolling_statistics{};
  std::vector<Loss> losses{};
  ParameterId controls = 0;
  ParameterId update_controls = 0;
  ParameterId truths = 0;
  int most_truths = 1;
};

/// The last layer that `stopbackward` cuts off in this iteration, or -1.
int stopped_layer(Cfg& cfg, std::int64_t iteration);

struct GraphSettings {
  int mini_batch = 1;
  int stopped_layer = -1;
  int burn_in = 0;
};

/// `network` was read for training. Stored parameters keep their sources. Throws InputError.
TrainingGraph build_training_graph(Network& network, const GraphSettings& settings);

}  // namespace nightglass
