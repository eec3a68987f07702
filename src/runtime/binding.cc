#include "runtime/binding.h"

namespace nightglass {

Binding::Binding(const ExecutionPlan& plan, ArenaPlan arena_plan, Address arena, Address weights)
    : plan_(plan), arena_plan_(std::move(arena_plan)), arena_(arena) {
  for (const ExecutionPlan::Entry& entry : plan.entries) {
    const Step& step = entry.step;
    Arguments arguments{.output = tensor(step.node.output),
                        .weights = weights + entry.weights_offset,
                        .scratch = arena + arena_plan_.scratch_offset(arguments_.size())};
    for (const TensorId input : step.node.inputs) arguments.inputs.push_back(tensor(input));
    if (step.trainable) {
      for (const ParameterId id : step.node.parameters)
        arguments.parameters.push_back(weights + plan.parameter_offsets[id]);
    }
    if (entry.second_output) arguments.second_output = tensor(*entry.second_output);
    arguments_.push_back(std::move(arguments));
  }
  describe_neighbours(weights);
}

void Binding::describe_neighbours(Address weights) {
  // Each step prefetches the weights of the next. One with far fewer weights than that is too short for it, and the
  // step before it prefetches those of both. `first` and `bytes` are the range that still needs a step to do so.
  constexpr std::size_t kFarFewer = 4;
  std::size_t first = plan_.weights_size;
  std::size_t bytes = 0;
  bool was_passed_on = false;
  bool backwards = false;
  for (std::size_t step = arguments_.size(); step-- > 0;) {
    const ExecutionPlan::Entry& entry = plan_.entries[step];
    Neighbours& neighbours = arguments_[step].neighbours;
    neighbours.backwards = backwards;
    if (entry.role != GroupRole::follows) backwards = !backwards;
    const std::size_t own = entry.kernel->weight_bytes();
    if (own == 0) continue;
    const bool fetches = kFarFewer * own >= bytes || was_passed_on;
    if (fetches) neighbours.next_weights = weights + first;
    if (fetches) neighbours.next_weight_bytes = bytes;
    was_passed_on = !fetches;
    bytes = fetches ? own : first + bytes - entry.weights_offset;
    first = entry.weights_offset;
  }
}

DeviceTensor Binding::tensor(TensorId id) const {
  return {arena_ + arena_plan_.tensor_offset(plan_.placements[id].storage), plan_.layouts[id]};
}

void Binding::launch(Queue& queue, std::size_t first, std::size_t last, int batch) {
  for (std::size_t step = first; step < last; ++step) {
    const GroupRole role = plan_.entries[step].role;
    arguments_[step].batch = batch;
    // A follower that is launched first has no leader in front of it, so it must wait itself.
    arguments_[step].neighbours.role = step == first && role == GroupRole::follows ? GroupRole::leads : role;
    plan_.entries[step].kernel->launch(queue, arguments_[step]);
  }
}

}  // namespace nightglass
