#include <algorithm>
#include <limits>

#include "backend/cuda/kernels/per_channel.h"
#include "backend/cuda/kernels/weight_gradient.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensors.h"

namespace nightglass::cuda {
namespace {

template <class Op>
class PerChannelKernel final : public Kernel {
 public:
  PerChannelKernel(const Op& op, const Step& step, const Capabilities& gpu)
      : op_(op), shape_(step.inputs[0].shape), layer_(step.node.layer), multiprocessors_(gpu.multiprocessors) {}

  std::string name() const override { return operation_name(op_); }
  std::size_t scratch_bytes(int batch) const override {
    return std::is_base_of_v<ops::Reduction, Op> ? tiling(batch).scratch_bytes() : 0;
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    PerChannelTensors tensors{.type = arguments.inputs[0].layout.type,
                              .tiling = tiling(arguments.batch),
                              .input = view_of(arguments.inputs[0]),
                              .other = view_of(arguments.inputs.back()),
                              .output = view_of(arguments.output),
                              .scratch = arguments.scratch.as<float>()};
    std::ranges::transform(arguments.parameters, tensors.parameters, &Address::as<float>);
    launch_per_channel(stream_of(queue), op_, tensors);
  }

 private:
  ChannelTiling tiling(int batch) const {
    return {shape_.channels, batch_rows(pixels(shape_), batch, layer_), multiprocessors_};
  }

  Op op_;
  Shape shape_;
  int layer_;
  int multiprocessors_;
};

class GradientKernel final : public Kernel {
 public:
  GradientKernel(const ops::Convolution& op, const Step& step, const Capabilities& gpu)
      : type_(step.inputs[0].type), layer_(step.node.layer) {
    const Shape& delta = step.inputs[0].shape;
    const int channels = step.inputs[1].shape.channels;
    job_.op = op;
    job_.joined_groups = std::min(groups_for_whole_blocks(op, channels), op.groups);
    job_.op.groups = ceil_div(op.groups, job_.joined_groups);
    job_.own_channels = Divisor(channels / op.groups);
    job_.own_filters = Divisor(op.filters / op.groups);
    job_.taps = Divisor(op.size.width * op.size.height);
    job_.bundle_channels = job_.joined_groups * job_.own_channels.value();
    job_.group_filters = job_.joined_groups * job_.own_filters.value();
    job_.order = SumOrder(op.size, ceil_div(job_.bundle_channels, chunk_channels()));
    job_.output_pixels = Divisor(static_cast<int>(pixels(delta)));
    job_.output_width = Divisor(delta.width);

    const int panel_filters = kStepChunks * chunk_channels();
    job_.tile = {type_ == ElementType::float32 || job_.group_filters > panel_filters ? 2 : 1};
    job_.column_tiles = ceil_div(job_.order.steps(), GradientTile::kInputPanels);
    job_.filter_tiles = ceil_div(job_.group_filters, job_.tile.delta_panels * panel_filters);

    constexpr int kEnoughStages = 6;
    constexpr std::size_t kReserved = 1024;  // by the system, for each block
    const auto stages_for = [&](int blocks) {
      return static_cast<int>(((gpu.shared_bytes + kReserved) / blocks - kReserved) / job_.tile.stage_bytes());
    };
    const int most_blocks = job_.tile.blocks(element_bytes(type_));
    const int blocks = stages_for(most_blocks) > 2 ? most_blocks : 1;
    job_.stages = std::min(stages_for(blocks), kEnoughStages);
    job_.hopper = gpu.hopper && type_ != ElementType::float32 && job_.stages > 2;
    resident_blocks_ = blocks * gpu.multiprocessors;
  }

  std::string name() const override {
    if (type_ == ElementType::float32) return "tiled weight gradient";
    return job_.hopper ? "wgmma weight gradient" : "mma weight gradient";
  }

  std::size_t scratch_bytes(int batch) const override {
    int most = 1;
    for (int images = 1; images <= batch; ++images) most = std::max(most, splits(images));
    return sizeof(float) * most * job_.op.groups * job_.group_filters * job_.order.chunks * chunk_channels();
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    GradientJob job = job_;
    job.output = view_of(arguments.inputs[0]);
    job.input = view_of(arguments.inputs[1]);
    job.rows = rows(arguments.batch);
    job.splits = splits(arguments.batch);
    job.partial_sums = arguments.scratch.as<float>();
    job.kernel_delta = arguments.parameters[0].as<float>();
    launch_weight_gradient(stream_of(queue), type_, job);
  }

 private:
  int chunk_channels() const { return static_cast<int>(kChunkBytes / element_bytes(type_)); }
  int rows(int batch) const { return batch_rows(job_.output_pixels.value(), batch, layer_); }

  /// The count that fills its last wave of blocks best. It is a rule and not a measurement, so that a seed repeats.
  int splits(int batch) const {
    // To start a block, to store its sums and to add them later takes as long as this many stages.
    constexpr int kBlockOverhead = 32;
    constexpr int kMostWaves = 6;
    const int stages = ceil_div(rows(batch), GradientTile::kPositions);
    int best = 1;
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (int waves = 1; waves <= kMostWaves; ++waves) {
      const int count = std::clamp(waves * resident_blocks_ / job_.tiles(), 1, ceil_div(stages, kBlockOverhead / 8));
      const std::int64_t time =
          std::int64_t{ceil_div(job_.tiles() * count, resident_blocks_)} * (ceil_div(stages, count) + kBlockOverhead);
      if (time >= least) continue;
      least = time;
      best = count;
    }
    return best;
  }

  ElementType type_;
  int layer_;
  int resident_blocks_ = 1;
  GradientJob job_;  // all that does not depend on the arguments
};

}  // namespace

std::unique_ptr<Kernel> select_per_channel(const Step& step, const Capabilities& gpu) {
  const auto fits = [&](const Layout& input) {
    return is_readable(input, step.output.type) && input.shape == step.inputs[0].shape;
  };
  const auto* sums = std::get_if<ops::DeltaSums>(&step.node.op);
  if (!step.trainable || !std::ranges::all_of(step.inputs, fits) || !is_writable(step.output, step.output.type) ||
      (sums != nullptr && sums->by_element)) {
    return nullptr;
  }
  const auto select = [&]<class Op>(const Op& op) -> std::unique_ptr<Kernel> {
    if constexpr (requires(const Stream& stream, const PerChannelTensors& tensors) {
                    launch_per_channel(stream, op, tensors);
                  }) {
      return std::make_unique<PerChannelKernel<Op>>(op, step, gpu);
    }
    return nullptr;
  };
  return std::visit(select, step.node.op);
}

std::unique_ptr<Kernel> select_weight_gradient(const Step& step, const Capabilities& gpu) {
  const auto* gradient = std::get_if<ops::WeightGradient<ops::Convolution>>(&step.node.op);
  const auto has_chunks = [&](const Layout& input) {
    return is_readable(input, step.output.type, static_cast<int>(kChunkBytes / element_bytes(input.type)));
  };
  if (gradient == nullptr || !std::ranges::all_of(step.inputs, has_chunks)) return nullptr;
  return std::make_unique<GradientKernel>(gradient->op, step, gpu);
}

}  // namespace nightglass::cuda
