#include <algorithm>
#include <optional>
#include <utility>

#include "backend/cuda/hopper_kernel.h"
#include "backend/cuda/kernels/per_channel.h"
#include "backend/cuda/select.h"

namespace nightglass::cuda {
namespace {

/// A convolution of training, with the statistics of its output or with the interleaving of its phases.
class TrainingPairKernel final : public GemmConvolution {
 public:
  /// Without `interleave`, it is the statistics.
  TrainingPairKernel(std::unique_ptr<HopperKernel> alone, const Capabilities& gpu,
                     std::optional<ops::Interleave> interleave)
      : GemmConvolution(alone->gemm()), alone_(std::move(alone)), gpu_(gpu), interleave_(interleave) {}

  std::string name() const override { return alone_->name() + (interleave_ ? " and interleave" : " and statistics"); }

  /// A multiprocessor holds up to 16 multiplying warps, each with the filters of one tile.
  std::size_t scratch_bytes(int /*batch*/) const override {
    constexpr std::size_t kMostWarps = 16;
    const std::size_t widest = std::ranges::max(kHopperTiles, {}, &Tile::columns).columns;
    const std::size_t filters = std::max(gpu_.multiprocessors * std::min(gemm().filters(), widest), gemm().filters());
    return interleave_ ? 0 : kMostWarps * filters * 2 * sizeof(float);
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    HopperConvolution job = alone_->job_for(arguments);
    const HopperTiling tiling = choose_hopper_tiling(job, gpu_);
    if (interleave_) {
      job.interleaved = true;
      job.phase_offset = interleave_->offset;
      job.phase_filters = Divisor(interleave_->shape.channels);
      return launch_hopper_gemm(stream_of(queue), job, tiling);
    }
    job.moments = arguments.scratch.as<float>();
    launch_hopper_gemm(stream_of(queue), job, tiling);
    MomentTotals totals{job.moments, tiling.row_blocks * tiling.warp_groups * 4, job.op.filters, job.rows};
    std::ranges::transform(std::span(arguments.parameters).subspan(2), totals.parameters, &Address::as<float>);
    launch_moment_totals(stream_of(queue), totals);
  }

 private:
  std::unique_ptr<HopperKernel> alone_;
  Capabilities gpu_;
  std::optional<ops::Interleave> interleave_;
};

}  // namespace

std::unique_ptr<Kernel> fuse_training_pair(const Step& first, const Step& second, const Capabilities& gpu) {
  std::unique_ptr<HopperKernel> alone = hopper_kernel(first, gpu, Extra::nothing);
  if (!alone || first.output.type != ElementType::bfloat16 || first.inputs.size() > 1) return nullptr;
  if (std::holds_alternative<ops::BatchStatistics>(second.node.op))
    return std::make_unique<TrainingPairKernel>(std::move(alone), gpu, std::nullopt);
  const auto* op = std::get_if<ops::Interleave>(&second.node.op);
  const Shape& phases = first.output.shape;
  // Nothing would write the zeros that lie beyond the phases.
  const bool suits = op != nullptr && op->stride == 2 && op->shape.channels % kBlock == 0 &&
                     op->shape.height + op->offset <= 2 * phases.height &&
                     op->shape.width + op->offset <= 2 * phases.width && is_writable(second.output, first.output.type);
  return suits ? std::make_unique<TrainingPairKernel>(std::move(alone), gpu, *op) : nullptr;
}

}  // namespace nightglass::cuda
