#include <algorithm>
#include <limits>

#include "backend/cuda/kernels/weight_gradient.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensor_maps.h"
#include "backend/cuda/tensors.h"
#include "backend/cuda/tiling.h"

namespace nightglass::cuda {
namespace {

/// All but the kernel that makes the partial sums, and its tile.
class GradientKernel : public Kernel {
 public:
  bool runs_beside() const final { return true; }

  std::size_t scratch_bytes(int batch) const final {
    int most = 1;
    for (int images = 1; images <= batch; ++images) most = std::max(most, splits(images));
    return sizeof(float) * most * job_.op.groups * job_.group_filters * job_.columns();
  }

  void launch(Queue& queue, const Arguments& arguments) const final {
    GradientJob job = job_;
    job.output = view_of(arguments.inputs[0]);
    job.input = view_of(arguments.inputs[1]);
    job.rows = rows(arguments.batch);
    job.splits = splits(arguments.batch);
    job.partial_sums = arguments.scratch.as<float>();
    launch_parts(stream_of(queue), job);
    launch_gradient_totals(stream_of(queue), job, op_, arguments.parameters[0].as<float>());
  }

 protected:
  /// A bundle has at least `least_bundle` channels or filters if it can, and whole multiples of `whole_chunks`.
  GradientKernel(const ops::Convolution& op, const Step& step, int chunk, int least_bundle, int whole_chunks)
      : op_(op), layer_(step.node.layer) {
    const Shape& delta = step.inputs[0].shape;
    const int channels = step.inputs[1].shape.channels;
    int joined = groups_for_whole_blocks(op, channels);
    while (joined * std::max(channels, op.filters) < least_bundle * op.groups) joined *= 2;
    job_.op = op;
    job_.joined_groups = std::min(joined, op.groups);
    job_.op.groups = ceil_div(op.groups, job_.joined_groups);
    job_.chunk_channels = chunk;
    job_.bundle_channels = channels / op.groups * job_.joined_groups;
    job_.group_filters = op.filters / op.groups * job_.joined_groups;
    job_.order = SumOrder(op.size, round_up(ceil_div(job_.bundle_channels, chunk), whole_chunks));
    job_.output_pixels = Divisor(static_cast<int>(pixels(delta)));
    job_.output_width = Divisor(delta.width);
  }

  virtual void launch_parts(const Stream& stream, const GradientJob& job) const = 0;
  /// Of the whole sum.
  virtual int stages(int batch) const = 0;

  int rows(int batch) const { return batch_rows(job_.output_pixels.value(), batch, layer_); }

  GradientJob job_;  // all that does not depend on the arguments
  int resident_blocks_ = 1;
  /// To start a block, to store its sums and to add them later takes as long as this many stages.
  int block_overhead_ = 32;

 private:
  /// The count that fills its last wave of blocks best. It is a rule and not a measurement, so that a seed repeats.
  int splits(int batch) const {
    constexpr int kMostWaves = 6;
    const int all = stages(batch);
    const int most = ceil_div(all, ceil_div(block_overhead_, 8));
    int best = 1;
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (int waves = 1; waves <= kMostWaves; ++waves) {
      const int count = std::clamp(waves * resident_blocks_ / job_.tiles(), 1, most);
      const std::int64_t time =
          std::int64_t{ceil_div(job_.tiles() * count, resident_blocks_)} * (ceil_div(all, count) + block_overhead_);
      if (time >= least) continue;
      least = time;
      best = count;
    }
    return best;
  }

  ops::Convolution op_;
  int layer_;
};

class TiledGradient final : public GradientKernel {
 public:
  TiledGradient(const ops::Convolution& op, const Step& step, const Capabilities& gpu)
      : GradientKernel(op, step, chunk_channels(step.inputs[0].type), 1, 1), type_(step.inputs[0].type) {
    const int panel_filters = kStepChunks * job_.chunk_channels;
    tile_.delta_panels = type_ == ElementType::float32 || job_.group_filters > panel_filters ? 2 : 1;
    job_.column_tiles = ceil_div(job_.order.steps(), GradientTile::kInputPanels);
    job_.filter_tiles = ceil_div(job_.group_filters, tile_.delta_panels * panel_filters);
    resident_blocks_ = choose_stages(tile_, type_, gpu) * gpu.multiprocessors;
  }

  std::string name() const override {
    return type_ == ElementType::float32 ? "tiled weight gradient" : "mma weight gradient";
  }

 private:
  int stages(int batch) const override { return ceil_div(rows(batch), GradientTile::kPositions); }
  void launch_parts(const Stream& stream, const GradientJob& job) const override {
    launch_tiled_gradient(stream, type_, job, tile_);
  }

  ElementType type_;
  GradientTile tile_;
};

class FirstLayerGradient final : public GradientKernel {
 public:
  using Part = FirstLayerGradientTile;

  FirstLayerGradient(const ops::Convolution& op, const Step& step, const Capabilities& gpu)
      : GradientKernel(op, step, kThinBlock, 1, 1) {
    job_.column_tiles = ceil_div(job_.order.chunks, Part::kTaps);
    job_.filter_tiles = ceil_div(job_.group_filters, Part::kFilters);
    resident_blocks_ = Part::kBlocks * gpu.multiprocessors;
    block_overhead_ = 8;
  }

  std::string name() const override { return "first-layer weight gradient"; }

 private:
  int stages(int batch) const override { return ceil_div(rows(batch), Part::kThreads); }
  void launch_parts(const Stream& stream, const GradientJob& job) const override {
    launch_first_layer_gradient(stream, job);
  }
};

class HopperGradient final : public GradientKernel {
 public:
  using Part = HopperGradientTile;

  /// For two stages of any tile.
  static constexpr std::size_t kLeastSharedBytes = 96 << 10;

  HopperGradient(const ops::Convolution& op, const Step& step, const Capabilities& gpu)
      : GradientKernel(op, step, kBlock, Part::kPanelColumns, kStepChunks / 2),
        patches_{ceil_div(step.inputs[0].shape.width, Part::kPatchSide),
                 ceil_div(step.inputs[0].shape.height, Part::kPatchSide)} {
    tile_.filters = job_.group_filters > 64 ? 128 : 64;
    tile_.run_bytes = job_.order.run.value() * kChunkBytes;
    if (gains_by_patches()) tile_.patch_side = Part::kPatchSide + (op.size.width - 1) * op.dilation;
    tile_.section_columns = tile_.patch_side > 0 ? job_.order.run_by_taps.value() * kBlock : job_.columns();
    const int panels = ceil_div(tile_.section_columns, Part::kPanelColumns);
    tile_.section_tiles = ceil_div(panels, Part::kWarpGroups * Part::group_panels(tile_.filters));
    tile_.panels = ceil_div(panels, tile_.section_tiles);
    job_.column_tiles = job_.columns() / tile_.section_columns * tile_.section_tiles;
    job_.filter_tiles = ceil_div(job_.group_filters, tile_.filters);

    const auto stages_that_fit = [&] {
      return static_cast<int>(gpu.shared_bytes - Part::kBarrierBytes) / tile_.stage_bytes();
    };
    if (tile_.patch_side == 0) {
      for (tile_.positions = 128; tile_.positions > 32 && stages_that_fit() < 3;) tile_.positions /= 2;
    }
    tile_.stages = std::min(stages_that_fit(), kMaxStages);
    // A block fills its multiprocessor, so half of them are left for the rest of the backward pass.
    resident_blocks_ = std::max(gpu.multiprocessors / 2, 1);
    block_overhead_ = 1536 / tile_.positions;
  }

  std::string name() const override { return "wgmma weight gradient"; }

 private:
  /// A narrow tile is bound by its copies, and may spend a little arithmetic on the pixels past the map's edges.
  bool gains_by_patches() const {
    const ops::Convolution& op = job_.op;
    const std::int64_t covered = std::int64_t{patches_.width} * patches_.height * Part::kPatchSide * Part::kPatchSide;
    return job_.group_filters <= tile_.filters && op.size.width > 1 && op.stride == Size{1, 1} &&
           (op.size.width - 1) * op.dilation < Part::kPatchSide &&
           4 * covered <= std::int64_t{5} * job_.output_pixels.value();
  }

  int stages(int batch) const override {
    return tile_.patch_side > 0 ? batch * patches_.width * patches_.height : ceil_div(rows(batch), tile_.positions);
  }

  void launch_parts(const Stream& stream, const GradientJob& job) const override {
    const Gpu& gpu = stream.gpu();
    const int batch = job.rows / job.output_pixels.value();
    HopperGradientJob whole{.gradient = job,
                            .tile = tile_,
                            .all_stages = stages(batch),
                            .image_patches = Divisor(patches_.width * patches_.height),
                            .row_patches = Divisor(patches_.width)};
    constexpr ElementType kType = ElementType::bfloat16;
    if (const int side = tile_.patch_side; side > 0) {
      whole.input_map = map_pixels(gpu, job.input, kType, batch, tile_.run_bytes, {side, side});
      whole.delta_map = map_pixels(gpu, job.output, kType, batch, kStepBytes, {Part::kPatchSide, Part::kPatchSide});
    } else {
      View in_one_row = job.output;
      in_one_row.shape = {job.output.shape.channels, 1, job.rows};
      in_one_row.image_stride *= batch;
      whole.input_map = map_taps(gpu, job.input, kType, batch, tile_.run_bytes, job.op, tile_.positions);
      whole.delta_map = map_pixels(gpu, in_one_row, kType, 1, kStepBytes, {tile_.positions, 1});
    }
    launch_hopper_gradient(stream, whole);
  }

  Size patches_;  // that cover the delta
  Part tile_;
};

}  // namespace

std::unique_ptr<Kernel> select_weight_gradient(const Step& step, const Capabilities& gpu) {
  const auto* gradient = std::get_if<ops::WeightGradient<ops::Convolution>>(&step.node.op);
  const ElementType type = step.output.type;
  const int chunk = chunk_channels(type);
  if (gradient == nullptr || !is_readable(step.inputs[0], type, chunk)) return nullptr;
  const ops::Convolution& op = gradient->op;
  const Layout& input = step.inputs[1];
  if (!is_readable(input, type, chunk)) {
    const bool thin = is_readable(input, ElementType::bfloat16, kThinBlock) && input.pixel_stride == kThinBlock;
    return thin ? std::make_unique<FirstLayerGradient>(op, step, gpu) : nullptr;
  }
  if (gpu.hopper && type == ElementType::bfloat16 && gpu.shared_bytes >= HopperGradient::kLeastSharedBytes &&
      can_gather(op, input.shape)) {
    return std::make_unique<HopperGradient>(op, step, gpu);
  }
  return std::make_unique<TiledGradient>(op, step, gpu);
}

}  // namespace nightglass::cuda
