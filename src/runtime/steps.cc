#include "runtime/steps.h"

#include <algorithm>
#include <span>
#include <utility>

namespace nightglass {
namespace {

using PlanEntry = ExecutionPlan::Entry;

/// How far down the list a step's partner is sought. It bounds the time to plan, and how early a tensor comes alive.
constexpr std::size_t kLookAhead = 96;
constexpr std::size_t kLargestGroup = 3;

double convolution_flops(const Step& step) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  if (op == nullptr) return 0;
  const int channels = step.inputs[0].shape.channels / op->groups;
  const std::int64_t sums = elements(step.output.shape) * (op->epilogue.pool ? 4 : 1);
  return 2.0 * channels * op->size.width * op->size.height * static_cast<double>(sums);
}

PlanEntry entry_for(std::span<const Step> steps, std::unique_ptr<Kernel> kernel) {
  PlanEntry entry{steps.back(), std::move(kernel)};
  if (steps.size() > 1) {
    entry.step.node.inputs[0] = steps[0].node.inputs[0];
    entry.step.inputs[0] = steps[0].inputs[0];
  }
  for (const Step& step : steps) entry.flops += convolution_flops(step);
  return entry;
}

class KernelSelector {
 public:
  explicit KernelSelector(const ExecutionPlan& plan)
      : plan_(plan),
        fuses_(plan.options.use == Use::inference && plan.options.fuse_steps),
        chain_lengths_(passes::chain_lengths(plan.graph, plan.placements)),
        done_(plan.graph.nodes.size()) {
    for (const Node& node : plan.graph.nodes) {
      Step& step = steps_.emplace_back(Step{node, {}, plan.layouts[node.output], plan.options.use == Use::training});
      for (const TensorId input : node.inputs) step.inputs.push_back(plan.layouts[input]);
    }
  }

  std::vector<PlanEntry> run() {
    std::vector<PlanEntry> entries;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (done_[i]) continue;
      PlanEntry entry = fused(i);
      if (!entry.kernel) entry = merged(i);
      if (!entry.kernel)
        entry = entry_for({&steps_[i], 1}, plan_.device->select(plan_.graph, steps_[i], plan_.options.lean));
      entries.push_back(std::move(entry));
    }
    return entries;
  }

 private:
  PlanEntry fused(std::size_t first) {
    if (!fuses_ || chain_lengths_[first] < 2) return {};
    const std::span<const Step> chain(&steps_[first], chain_lengths_[first]);
    Fusion fusion = plan_.device->fuse(chain);
    if (!fusion.kernel) return {};
    for (std::size_t i = 0; i < fusion.steps; ++i) done_[first + i] = true;
    return entry_for(chain.first(fusion.steps), std::move(fusion.kernel));
  }

  PlanEntry merged(std::size_t first) {
    const Node& node = steps_[first].node;
    if (!fuses_ || node.inputs.empty()) return {};
    const std::size_t end = std::min(first + kLookAhead, steps_.size() - plan_.graph.outputs.size());
    for (std::size_t i = first + 1; i < end; ++i) {
      const std::vector<TensorId>& inputs = steps_[i].node.inputs;
      if (done_[i] || inputs.size() != 1 || (inputs[0] != node.inputs[0] && inputs[0] != node.output)) continue;
      std::unique_ptr<Kernel> kernel = plan_.device->merge(steps_[first], steps_[i]);
      if (!kernel) continue;
      done_[i] = true;
      return {.step = steps_[first],
              .kernel = std::move(kernel),
              .flops = convolution_flops(steps_[first]) + convolution_flops(steps_[i]),
              .second_output = steps_[i].node.output};
    }
    return {};
  }

  const ExecutionPlan& plan_;
  bool fuses_;
  std::vector<std::size_t> chain_lengths_;
  std::vector<Step> steps_;
  std::vector<bool> done_;
};

/// Kernels read whole blocks, and so the channels next to their own.
bool share_blocks(const ExecutionPlan& plan, TensorId a, TensorId b) {
  const auto begin = [&](TensorId id) { return plan.placements[id].first_channel >> plan.layouts[id].block_shift; };
  const auto end = [&](TensorId id) {
    return ceil_div(plan.placements[id].first_channel + plan.graph.shapes[id].channels, plan.layouts[id].block());
  };
  return plan.placements[a].storage == plan.placements[b].storage && begin(a) < end(b) && begin(b) < end(a);
}

bool reads_from(const ExecutionPlan& plan, const PlanEntry& reader, const PlanEntry& writer) {
  return std::ranges::any_of(reader.step.node.inputs, [&](TensorId input) {
    return share_blocks(plan, input, writer.step.node.output) ||
           (writer.second_output && share_blocks(plan, input, *writer.second_output));
  });
}

/// Only kernels that write whole blocks can overlap, so no two of a group write the same memory.
void group_within(const ExecutionPlan& plan, std::span<PlanEntry> entries) {
  while (!entries.empty()) {
    std::size_t size = 1;
    const std::size_t end = entries[0].kernel->can_overlap() ? std::min(entries.size(), kLookAhead) : 0;
    for (std::size_t i = 1; i < end && size < kLargestGroup; ++i) {
      // From the nearest back, since that is most often the one that it needs.
      std::size_t unchecked = i;
      while (unchecked > 0 && !reads_from(plan, entries[i], entries[unchecked - 1])) --unchecked;
      if (!entries[i].kernel->can_overlap() || unchecked > 0) continue;
      entries[0].role = GroupRole::leads;
      entries[i].role = GroupRole::follows;
      const std::span moved = entries.subspan(size, i + 1 - size);
      std::ranges::rotate(moved, moved.end() - 1);
      ++size;
    }
    entries = entries.subspan(size);
  }
}

}  // namespace

std::vector<ExecutionPlan::Entry> select_kernels(const ExecutionPlan& plan) {
  return KernelSelector(plan).run();
}

void group_independent_steps(ExecutionPlan& plan) {
  const std::span entries(plan.entries);
  group_within(plan, entries.first(plan.trunk_size()));
  group_within(plan, entries.subspan(plan.trunk_size()));
}

}  // namespace nightglass
