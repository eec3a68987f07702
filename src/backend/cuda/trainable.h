#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/gemm_weights.h"
#include "backend/cuda/kernels/trainable_weights.h"
#include "backend/cuda/queue.h"

// Convolutions whose weights change between launches.
namespace nightglass::cuda {

class ConvolutionKernel : public Kernel {
 public:
  /// Does on the GPU what `load` does from the host.
  virtual void pack(const Stream& stream, const TrainableWeights& trainable, Address weights) const = 0;
};

/// One whose weights are those of a GEMM.
class GemmConvolution : public ConvolutionKernel {
 public:
  explicit GemmConvolution(GemmWeights gemm) : gemm_(std::move(gemm)) {}

  const GemmWeights& gemm() const { return gemm_; }
  std::size_t weight_bytes() const override { return gemm_.bytes(); }
  void load(const Graph& graph, Address weights) const override { gemm_.load(graph, weights); }
  void pack(const Stream& stream, const TrainableWeights& trainable, Address weights) const override {
    gemm_.pack(stream, trainable, weights);
  }

 private:
  GemmWeights gemm_;
};

/// Packs the weights into the scratch before each launch.
class TrainableConvolution final : public Kernel {
 public:
  explicit TrainableConvolution(std::unique_ptr<ConvolutionKernel> kernel) : kernel_(std::move(kernel)) {}

  std::string name() const override { return kernel_->name(); }
  std::size_t scratch_bytes(int batch) const override { return packed_bytes() + kernel_->scratch_bytes(batch); }

  void launch(Queue& queue, const Arguments& arguments) const override {
    kernel_->pack(stream_of(queue), {arguments.parameters[0].as<float>(), arguments.parameters[1].as<float>()},
                  arguments.scratch);
    kernel_->launch(queue, {arguments.batch, arguments.inputs, arguments.output, arguments.scratch,
                            arguments.scratch + packed_bytes()});
  }

 private:
  std::size_t packed_bytes() const { return round_up(kernel_->weight_bytes(), Buffer::kAlignment); }

  std::unique_ptr<ConvolutionKernel> kernel_;
};

inline std::unique_ptr<Kernel> trainable_if(bool trainable, std::unique_ptr<ConvolutionKernel> kernel) {
  if (trainable) return std::make_unique<TrainableConvolution>(std::move(kernel));
  return kernel;
}

}  // namespace nightglass::cuda
