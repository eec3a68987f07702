#pragma once

#include <memory>

#include "runtime/blueprint.h"

namespace nightglass {

/// A blueprint with its weights on the device. It never changes, so any number of contexts run it at once.
class Program {
 public:
  /// Reads the graph's parameters on up to `threads` threads.
  Program(Blueprint blueprint, int threads);

  const Blueprint& blueprint() const { return blueprint_; }
  const Device& device() const { return *blueprint_.device; }
  Address weights() const { return {weights_.get(), 0}; }

 private:
  Blueprint blueprint_;
  std::unique_ptr<Buffer> weights_;
};

}  // namespace nightglass
