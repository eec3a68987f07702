#pragma once

#include <utility>

#include "backend/backend.h"
#include "backend/cuda/gemm_weights.h"
#include "backend/cuda/training_queue.h"

// Convolutions whose weights may change between launches.
namespace nightglass::cuda {

class ConvolutionKernel : public Kernel {
 public:
  /// What does on the GPU what `load` does from the host.
  virtual Packing packing(const TrainableWeights& trainable, Address weights) const = 0;

  void refresh(Queue& queue, const Arguments& arguments) const final {
    const TrainableWeights trainable{arguments.parameters[0].as<float>(), arguments.parameters[1].as<float>()};
    training_queue(queue).gather(packing(trainable, arguments.weights));
  }
};

/// One whose weights are those of a GEMM.
class GemmConvolution : public ConvolutionKernel {
 public:
  explicit GemmConvolution(GemmWeights gemm) : gemm_(std::move(gemm)) {}

  const GemmWeights& gemm() const { return gemm_; }
  std::size_t weight_bytes() const override { return gemm_.bytes(); }
  void load(const Graph& graph, Address weights) const override { gemm_.load(graph, weights); }
  Packing packing(const TrainableWeights& trainable, Address weights) const override {
    return gemm_.packing(trainable, weights);
  }

 private:
  GemmWeights gemm_;
};

}  // namespace nightglass::cuda
