#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/calibration.h"
#include "runtime/context.h"

namespace nightglass::calibration {

/// Runs one version of a network on the CPU's own kernels, a picture at a time.
class Runner {
 public:
  /// Gets a convolution's number in the calibration, and some pixels of its input as [pixel][channel].
  using Watcher = FunctionRef<void(std::size_t convolution, std::span<const float> values)>;

  /// One that is `for_watching` must have all its layers in float.
  Runner(const Graph& graph, const Calibration& calibration, int threads, bool for_watching = false);

  const Graph& graph() const { return program_.plan().graph; }

  /// Pictures have the network's size.
  std::vector<std::vector<float>> outputs(const Image& picture);
  void watch(const Image& picture, Watcher watcher);

 private:
  Request request_for(const Image& picture) const;

  Program program_;
  Context context_;
  std::unique_ptr<Upload> upload_;
  std::size_t watched_ = 0;
};

}  // namespace nightglass::calibration
