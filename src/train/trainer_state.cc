#include "train/trainer_state.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "formats/weights.h"

namespace nightglass {

TrainerState::TrainerState(Network network, const TrainingPlan& compiled, const Moment& moment, Reader read)
    : network_(std::move(network)), moment_(moment), read_(std::move(read)) {
  const auto array_of = [&](ParameterId id) {
    return Array{compiled.plan.parameter_offsets[id], compiled.plan.graph.parameters[id].size()};
  };
  const std::vector<TrainingGraph::Learnable>& learnables = compiled.training.learnables;
  for (const StoredArray& array : network_.arrays) {
    const auto learnable = std::ranges::find(learnables, array.parameter, &TrainingGraph::Learnable::value);
    const bool is_averaged = moment.has_average && learnable != learnables.end();
    current_.push_back(array_of(array.parameter));
    averaged_.push_back(array_of(is_averaged ? learnable->average.value_or(array.parameter) : array.parameter));
  }
  for (const TrainingGraph::Learnable& learnable : learnables) {
    if (learnable.accumulates) optimizer_.push_back(array_of(learnable.delta));
    for (const ParameterId id : learnable.optimizer) optimizer_.push_back(array_of(id));
    if (learnable.average) optimizer_.push_back(array_of(*learnable.average));
  }
}

std::vector<std::byte> TrainerState::weights_file(Values values) const {
  return encode_weights(network_, moment_.seen, [&](const StoredArray& stored) {
    const Array& array = (values == Values::averaged ? averaged_ : current_)[&stored - network_.arrays.data()];
    std::vector<float> read(array.size);
    read_(array.offset, std::as_writable_bytes(std::span(read)));
    if (!std::ranges::all_of(read, [](float value) { return is_finite(value); })) {
      fail<DivergenceError>(
          "layer {} has values that are not finite after iteration {}, so the weights are not saved. Lower "
          "learning_rate, or raise burn_in",
          stored.layer, moment_.iteration);
    }
    return read;
  });
}

std::size_t TrainerState::optimizer_size() const {
  std::size_t size = 0;
  for (const Array& array : optimizer_) size += array.size;
  return size;
}

std::vector<float> TrainerState::optimizer_state() const {
  std::vector<float> state(optimizer_size());
  std::span<float> rest = state;
  for (const Array& array : optimizer_) {
    read_(array.offset, std::as_writable_bytes(rest.first(array.size)));
    rest = rest.subspan(array.size);
  }
  return state;
}

}  // namespace nightglass
