#include "runtime/binding.h"

namespace nightglass {

Binding::Binding(const Blueprint& blueprint, ArenaPlan plan, Address arena, Address weights)
    : blueprint_(blueprint), plan_(std::move(plan)), arena_(arena) {
  for (const Blueprint::Entry& entry : blueprint.entries) {
    const Step& step = entry.step;
    Arguments arguments{.output = tensor(step.node.output),
                        .weights = weights + entry.weights_offset,
                        .scratch = arena + plan_.scratch_offset(arguments_.size())};
    for (const TensorId input : step.node.inputs) arguments.inputs.push_back(tensor(input));
    if (step.live) {
      for (const ParameterId id : step.node.parameters)
        arguments.parameters.push_back(weights + blueprint.parameter_offsets[id]);
    }
    arguments_.push_back(std::move(arguments));
  }
}

DeviceTensor Binding::tensor(TensorId id) const {
  return {arena_ + plan_.tensor_offset(blueprint_.placements[id].storage), blueprint_.layouts[id]};
}

void Binding::launch(Queue& queue, std::size_t first, std::size_t last, int batch) {
  for (std::size_t step = first; step < last; ++step) {
    arguments_[step].batch = batch;
    blueprint_.entries[step].kernel->launch(queue, arguments_[step]);
  }
}

}  // namespace nightglass
