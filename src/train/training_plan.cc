#include "train/training_plan.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace nightglass {
namespace {

/// Long weight gradients and short ones often take turns, and the backward pass should wait for neither.
constexpr int kOpenForks = 3;
static_assert(kOpenForks <= Queue::kMostForks);

constexpr int kPreparation = -1;

bool is_loss(const ExecutionPlan::Entry& entry) {
  return std::visit([]<class Op>(const Op&) { return std::is_base_of_v<ops::Loss, Op>; }, entry.step.node.op);
}

bool has_weights(const ExecutionPlan::Entry& entry) {
  return entry.kernel->weight_bytes() > 0;
}

/// Makes `first` the step that Device::fuse_trainable describes.
void absorb(Step& first, const Step& second) {
  const auto append = [](auto& to, const auto& from, int skipped) {
    to.insert(to.end(), from.begin() + skipped, from.end());
  };
  append(first.inputs, second.inputs, 1);
  append(first.node.inputs, second.node.inputs, 1);
  append(first.node.parameters, second.node.parameters, 0);
  if (writes_parameters(second.node.op)) return;
  first.output = second.output;
  first.node.output = second.node.output;
}

}  // namespace

TrainingPlan::TrainingPlan(std::shared_ptr<const Device> device, TrainingGraph graph,
                           std::vector<ParameterId> leading_parameters, int mini_batch, bool lean)
    : training(std::move(graph)),
      plan(std::move(device), training.graph,
           {.use = Use::training, .leading_parameters = std::move(leading_parameters)}),
      mini_batch_(mini_batch),
      lean_(lean) {
  fuse_pairs();
  find_parts();
  lean ? share_packed_weights() : hold_memory_of_forks();
  arena = plan.plan_arena(mini_batch);
}

bool TrainingPlan::could_be_leaner() const {
  return !lean_ && std::ranges::any_of(plan.entries, [](const ExecutionPlan::Entry& entry) {
    return has_weights(entry) || entry.kernel->runs_beside();
  });
}

void TrainingPlan::fuse_pairs() {
  std::vector<int> readers(plan.placements.size());  // by storage
  for (const TensorId output : plan.graph.outputs) ++readers[plan.placements[output].storage];
  for (const Node& node : plan.graph.nodes) {
    for (const TensorId input : node.inputs) ++readers[plan.placements[input].storage];
  }
  const auto follows = [&](const Node& first, const Node& second) {
    return !second.inputs.empty() && second.inputs[0] == first.output &&
           (writes_parameters(second.op) || readers[first.output] == 1);
  };

  std::vector<ExecutionPlan::Entry> alone = std::exchange(plan.entries, {});
  for (std::size_t i = 0; i < alone.size(); ++i) {
    ExecutionPlan::Entry& entry = plan.entries.emplace_back(std::move(alone[i]));
    if (i + 1 == alone.size() || !follows(entry.step.node, alone[i + 1].step.node)) continue;
    if (std::unique_ptr<Kernel> both = plan.device->fuse_trainable(entry.step, alone[i + 1].step)) {
      entry.kernel = std::move(both);
      absorb(entry.step, alone[++i].step);
    }
  }
}

void TrainingPlan::find_parts() {
  forward_step = training.preparing_nodes;
  update_step = plan.entries.size() - training.update_nodes;
  backward_step = update_step;
  while (!is_loss(plan.entries[backward_step - 1])) --backward_step;
}

void TrainingPlan::hold_memory_of_forks() {
  std::deque<ExecutionPlan::Entry*> open;
  for (std::size_t step = backward_step; step < update_step; ++step) {
    for (ExecutionPlan::Entry* entry : open) entry->last_step = step;
    if (!plan.entries[step].kernel->runs_beside()) continue;
    if (std::ssize(open) == kOpenForks) open.pop_front();
    open.push_back(&plan.entries[step]);
  }
}

void TrainingPlan::share_packed_weights() {
  const auto first = std::ranges::find_if(plan.entries, has_weights);
  if (first == plan.entries.end()) return;
  const std::size_t offset = first->weights_offset;
  plan.weights_size = offset;
  for (ExecutionPlan::Entry& entry : plan.entries) {
    entry.weights_offset = offset;
    plan.weights_size =
        std::max(plan.weights_size, round_up(offset + entry.kernel->weight_bytes(), Buffer::kAlignment));
  }
}

void TrainingPlan::prepare_weights() {
  queue->replay(kPreparation, [&] {
    binding->launch(*queue, 0, forward_step, mini_batch_);
    for (std::size_t step = forward_step; step < update_step && !lean_; ++step) binding->refresh(*queue, step);
    queue->join(0);
  });
}

void TrainingPlan::launch(int recording, std::size_t first, std::size_t last) {
  queue->replay(recording, [&] {
    for (std::size_t step = first; step < last; ++step) launch_step(step);
    queue->join(0);
  });
}

void TrainingPlan::launch_step(std::size_t step) {
  const ExecutionPlan::Entry& entry = plan.entries[step];
  const auto launch_it = [&] { binding->launch(*queue, step, step + 1, step < update_step ? mini_batch_ : 1); };
  if (lean_ && has_weights(entry)) {
    binding->refresh(*queue, step);
    queue->join(0);
  }
  if (lean_ || !entry.kernel->runs_beside()) return launch_it();
  queue->join(kOpenForks - 1);
  queue->fork(launch_it);
}

}  // namespace nightglass
