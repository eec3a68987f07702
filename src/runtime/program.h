#pragma once

#include <memory>

#include "runtime/execution_plan.h"

namespace nightglass {

/// A plan with its weights on the device. It never changes, so any number of contexts run it at once.
class Program {
 public:
  /// Reads the graph's parameters on up to `threads` threads.
  Program(ExecutionPlan plan, int threads);

  const ExecutionPlan& plan() const { return plan_; }
  const Device& device() const { return *plan_.device; }
  Address weights() const { return {weights_.get(), 0}; }

 private:
  ExecutionPlan plan_;
  std::unique_ptr<Buffer> weights_;
};

}  // namespace nightglass
