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
    arguments_.push_back(std::move(arguments));
  }
}

DeviceTensor Binding::tensor(TensorId id) const {
  return {arena_ + arena_plan_.tensor_offset(plan_.placements[id].storage), plan_.layouts[id]};
}

void Binding::launch(Queue& queue, std::size_t first, std::size_t last, int batch) {
  for (std::size_t step = first; step < last; ++step) {
    arguments_[step].batch = batch;
    plan_.entries[step].kernel->launch(queue, arguments_[step]);
  }
}

}  // namespace nightglass
