#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "backend/cuda/hopper_tiling.h"
#include "backend/cuda/tensors.h"
#include "backend/cuda/trainable.h"

// Hopper's GEMM as a step, for the kernels that are built on it.
namespace nightglass::cuda {

/// What a kernel does besides its convolution.
enum class Extra : std::uint8_t { nothing, upsampling, pooled_copy, sibling };

class HopperKernel final : public GemmConvolution {
 public:
  HopperKernel(GemmWeights gemm, const Capabilities& gpu, Extra extra)
      : GemmConvolution(std::move(gemm)), gpu_(gpu), extra_(extra) {}

  std::string name() const override {
    constexpr std::array kExtras{"", " and upsample", " and maxpool", " pair"};
    return fmt::format("wgmma convolution{}{}", kExtras[static_cast<int>(extra_)],
                       gemm().type() == ElementType::uint8 ? ", int8" : "");
  }

  bool can_overlap() const override { return true; }

  void launch(Queue& queue, const Arguments& arguments) const override {
    const HopperConvolution job = job_for(arguments);
    launch_hopper_gemm(stream_of(queue), job, tiling_for(job));
  }

  HopperConvolution job_for(const Arguments& arguments) const {
    const Neighbours& neighbours = arguments.neighbours;
    HopperConvolution job{gemm().job_for(arguments), gemm().type(), gemm().map(), arguments.batch};
    job.output_pixels = Divisor(job.map.width * job.map.height);
    job.output_width = Divisor(job.map.width);
    job.upsampled = extra_ == Extra::upsampling;
    if (job.upsampled) batch_rows(pixels(job.output.shape), job.batch, gemm().layer());  // refuses too many
    if (job.op.epilogue.pool) job.pooled = std::exchange(job.output, {});
    if (extra_ == Extra::pooled_copy) job.pooled = view_of(arguments.second_output);
    if (extra_ == Extra::sibling) {
      job.sibling = view_of(arguments.second_output);
      job.sibling_filter = job.output.shape.channels;
    }
    if (job.type == ElementType::uint8) job.padding_sums = gemm().padding_sums(arguments.weights);
    job.row_classes = gemm().row_classes();
    job.column_classes = gemm().column_classes();
    job.role = neighbours.role;
    job.backwards = neighbours.backwards;
    if (neighbours.next_weight_bytes > 0) job.next_weights = neighbours.next_weights.as<std::byte>();
    job.next_weight_bytes = static_cast<int>(std::min<std::size_t>(neighbours.next_weight_bytes, INT_MAX / 2));
    return job;
  }

 private:
  /// The search takes far longer than a launch.
  HopperTiling tiling_for(const HopperConvolution& job) const {
    const std::scoped_lock lock(mutex_);
    const std::pair key(job.batch, job.backwards);
    if (!tilings_.contains(key)) tilings_.emplace(key, choose_hopper_tiling(job, gpu_));
    return tilings_.at(key);
  }

  Capabilities gpu_;
  Extra extra_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int, bool>, HopperTiling> tilings_;
};

/// Null if the step is not one for Hopper's GEMM.
std::unique_ptr<HopperKernel> hopper_kernel(const Step& step, const Capabilities& gpu, Extra extra,
                                            const Node* sibling = nullptr);

/// The convolution of the step, if it has no groups, and its epilogue no more than an activation.
const ops::Convolution* plain_convolution(const Step& step);

}  // namespace nightglass::cuda
