#pragma once

#include <vector>

#include "runtime/execution_plan.h"

namespace nightglass {

/// A plan's steps with their addresses in one arena, ready to launch. It owns no device memory.
class Binding {
 public:
  /// `plan` must outlive it, and `arena` must have the bytes that `arena_plan` needs.
  Binding(const ExecutionPlan& plan, ArenaPlan arena_plan, Address arena, Address weights);

  DeviceTensor tensor(TensorId id) const;
  Address detection_scratch() const { return arena_ + arena_plan_.detection_offset(); }

  /// The steps from `first` up to `last`.
  void launch(Queue& queue, std::size_t first, std::size_t last, int batch);
  /// See Kernel::refresh.
  void refresh(Queue& queue, std::size_t step) const { plan_.entries[step].kernel->refresh(queue, arguments_[step]); }

 private:
  void describe_neighbours(Address weights);

  const ExecutionPlan& plan_;
  ArenaPlan arena_plan_;
  Address arena_;
  std::vector<Arguments> arguments_;
};

}  // namespace nightglass
