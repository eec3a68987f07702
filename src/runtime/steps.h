#pragma once

#include <vector>

#include "runtime/execution_plan.h"

// From the nodes of a plan whose tensors are laid out to its kernels, in their order.
namespace nightglass {

/// A kernel for each node, or for several that the device fuses or merges.
std::vector<ExecutionPlan::Entry> select_kernels(const ExecutionPlan& plan);

/// Moves entries up beside earlier ones that they do not depend on, and marks them to overlap.
void group_independent_steps(ExecutionPlan& plan);

}  // namespace nightglass
