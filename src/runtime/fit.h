#pragma once

#include <optional>

#include "runtime/execution_plan.h"

namespace nightglass {

struct MemoryBudget {
  std::optional<std::size_t> limit{};  ///< The user's.
  std::size_t free = 0;                ///< The device's.

  std::size_t room() const { return lesser(free, limit.value_or(free)); }
};

struct Fitted {
  ExecutionPlan plan;
  Concurrency concurrency;

  /// With every context in use at its largest batch.
  std::size_t max_bytes() const;
};

/// Compiles `graph` so that it never needs more than the budget, giving up batch size and contexts first and speed
/// last. If even that is too much, it returns the smallest form, which `require_room` refuses.
Fitted fit_to_memory(const std::shared_ptr<const Device>& device, const Graph& graph, CompileOptions options,
                     Concurrency wanted, const MemoryBudget& budget);

/// Whether the device's largest single allocation holds each tensor, scratch and piece of weights.
bool fits_banks(const ExecutionPlan& plan, int batch);
/// Throws a MemoryError unless it does.
void require_banks(const ExecutionPlan& plan, int batch);

/// Throws a MemoryError with the bytes needed, the bytes there are, and what to change.
void require_room(const ExecutionPlan& plan, int batch, const MemoryBudget& budget);

}  // namespace nightglass
