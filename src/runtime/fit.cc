#include "runtime/fit.h"

#include <algorithm>

#include "base/errors.h"

namespace nightglass {

std::size_t Fitted::max_bytes() const {
  return plan.program_bytes() + concurrency.contexts * plan.context_bytes(concurrency.batch);
}

Fitted fit_to_memory(const std::shared_ptr<const Device>& device, const Graph& graph, CompileOptions options,
                     Concurrency wanted, const MemoryBudget& budget) {
  Fitted fitted{ExecutionPlan(device, graph, options), {1, 1}};
  if (fitted.max_bytes() > budget.room() || !fits_banks(fitted.plan, 1)) {
    options.lean = true;
    fitted.plan = ExecutionPlan(device, graph, options);
  }
  // Growth under load leaves a tenth of the free memory to others.
  const std::size_t room_to_grow = MemoryBudget{budget.limit, budget.free / 10 * 9}.room();
  auto& [contexts, batch] = fitted.concurrency = wanted;
  while (batch > 1 && !fits_banks(fitted.plan, batch)) batch /= 2;
  while (contexts * batch > 1 && fitted.max_bytes() > room_to_grow) {
    if (batch > contexts) {
      batch /= 2;
    } else {
      --contexts;
    }
  }
  return fitted;
}

bool fits_banks(const ExecutionPlan& plan, int batch) {
  const std::size_t bank = plan.device->bank_bytes();
  return bank == SIZE_MAX || plan.largest_block(batch) <= bank;
}

void require_banks(const ExecutionPlan& plan, int batch) {
  if (fits_banks(plan, batch)) return;
  const std::size_t bank = plan.device->bank_bytes();
  const char* smaller = batch > 1 ? "batch or size" : "size";
  fail<MemoryError>(
      "a layer needs {} in one piece, but {} allocates at most {} at once. Use a smaller {}, or another device",
      describe_bytes(plan.largest_block(batch)), plan.device->info().id, describe_bytes(bank),
      plan.largest_weights > bank ? "network" : smaller);
}

void require_room(const ExecutionPlan& plan, int batch, const MemoryBudget& budget) {
  require_banks(plan, batch);
  const std::size_t weights = plan.program_bytes();
  const std::size_t needed = weights + plan.context_bytes(batch);
  if (needed <= budget.room()) return;

  const DeviceInfo device = plan.device->info();
  const bool by_limit = budget.limit && needed > *budget.limit;
  std::string remedy = by_limit ? fmt::format("Raise the memory limit to {}M", ceil_div(needed, std::size_t{1} << 20))
                                : "Free some memory, or choose another device";
  if (batch > 1) remedy += ", or use a smaller batch";
  if (weights < budget.room()) remedy += ", or use a smaller size";
  if (plan.device->precision() == Precision::fp32 && std::ranges::count(device.precisions, "fp16") > 0) {
    remedy += ", or use precision fp16";
  }
  fail<MemoryError>("the model needs {} on {}, of which {} are weights, but {}{} are free. {}", describe_bytes(needed),
                    device.id, describe_bytes(weights),
                    by_limit ? fmt::format("the memory limit is {}; ", describe_bytes(*budget.limit)) : "only ",
                    describe_bytes(device.free_bytes), remedy);
}

}  // namespace nightglass
