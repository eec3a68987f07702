#pragma once

#include <memory>
#include <optional>

#include "runtime/binding.h"
#include "train/training_graph.h"

namespace nightglass {

/// A training graph compiled for a device. Its steps come in four parts: those that prepare weights, the forward pass
/// with the losses, the backward pass, and the update.
struct TrainingPlan {
  /// With `lean`, it does without what costs memory and leaves the results alone: weights are packed anew for each
  /// launch, and no step runs beside another.
  TrainingPlan(std::shared_ptr<const Device> device, TrainingGraph graph, std::vector<ParameterId> leading_parameters,
               int mini_batch, bool lean);
  TrainingPlan(const TrainingPlan&) = delete;
  TrainingPlan& operator=(const TrainingPlan&) = delete;
  ~TrainingPlan() = default;

  Size size() const { return {plan.input_shape().width, plan.input_shape().height}; }
  /// Whether `lean` would change it.
  bool could_be_leaner() const;

  // These need the binding and the queue.

  /// Comes between a change of the parameters and the next forward pass.
  void prepare_weights();
  /// The same `recording`, from 0 on, always has the same steps.
  void launch(int recording, std::size_t first, std::size_t last);

  TrainingGraph training;
  ExecutionPlan plan;
  ArenaPlan arena;
  std::size_t forward_step = 0;  ///< The first of its part, like the next two.
  std::size_t backward_step = 0;
  std::size_t update_step = 0;
  std::optional<Binding> binding;
  std::unique_ptr<Queue> queue;  ///< Its recordings are of this plan alone.

 private:
  void fuse_pairs();
  void find_parts();
  void hold_memory_of_forks();
  void share_packed_weights();
  void launch_step(std::size_t step);

  int mini_batch_;
  bool lean_;
};

}  // namespace nightglass
