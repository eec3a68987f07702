#include <algorithm>

#include "backend/cuda/gemm_weights.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensors.h"
#include "backend/cuda/tiling.h"
#include "backend/cuda/trainable.h"

namespace nightglass::cuda {
namespace {

class GemmKernel final : public GemmConvolution {
 public:
  GemmKernel(const Step& step, const Capabilities& gpu, bool lean)
      : GemmConvolution(GemmWeights(step, chunk_channels(step.inputs[0].type))),
        gpu_(gpu),
        may_split_(gpu.clusters || !lean) {}

  std::string name() const override {
    if (gemm().type() == ElementType::float32) return "tiled convolution";
    return gemm().type() == ElementType::uint8 ? "mma convolution, int8" : "mma convolution";
  }

  std::size_t scratch_bytes(int batch) const override {
    if (gpu_.clusters) return 0;
    std::size_t bytes = 0;
    for (int images = 1; images <= batch; ++images) {
      const int rows = batch_rows(std::int64_t{gemm().map().width} * gemm().map().height, images, gemm().layer());
      const int splits = tiling(rows).splits;
      if (splits > 1) bytes = std::max(bytes, sizeof(float) * splits * rows * gemm().filters());
    }
    return bytes;
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    ConvolutionJob job = gemm().job_for(arguments);
    const Tiling chosen = tiling(job.rows);
    if (chosen.splits > 1 && !gpu_.clusters) job.partial_sums = arguments.scratch.as<float>();
    launch_gemm(stream_of(queue), gemm().type(), job, chosen);
  }

 private:
  Tiling tiling(int rows) const {
    const ConvolutionJob& job = gemm().outline();
    return choose_tiling({gemm().type(), rows, job.group_filters, job.op.groups, job.order.steps()}, gpu_, may_split_);
  }

  Capabilities gpu_;
  bool may_split_;
};

class FirstLayerKernel final : public GemmConvolution {
 public:
  explicit FirstLayerKernel(const Step& step) : GemmConvolution(GemmWeights(step, kThinBlock)) {}

  std::string name() const override { return "first-layer convolution"; }
  void launch(Queue& queue, const Arguments& arguments) const override {
    launch_first_layer(stream_of(queue), gemm().type(), gemm().job_for(arguments));
  }
};

}  // namespace

std::unique_ptr<Kernel> select_gemm(const Step& step, const Capabilities& gpu, bool lean) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  if (op == nullptr || !suits_epilogue(step)) return nullptr;
  const Layout& input = step.inputs[0];
  if (groups_to_join(*op, input.shape.channels) > kBlock) return nullptr;
  if (auto kernel = select_hopper(step, gpu)) return kernel;
  if (is_readable(input, input.type, chunk_channels(input.type))) return std::make_unique<GemmKernel>(step, gpu, lean);
  const bool first_layer = element_bytes(input.type) == 2 && is_readable(input, input.type, kThinBlock) &&
                           input.shape.channels <= kThinBlock &&
                           std::int64_t{op->size.width} * op->size.height <= kMaxFirstLayerTaps;
  return first_layer ? std::make_unique<FirstLayerKernel>(step) : nullptr;
}

}  // namespace nightglass::cuda
