// 3x3 convolution at stride 1 in bf16, by Winograd's F(2x2, 3x3): 16 products in place of 36. Its transforms make the
// rounding 1.7 times as large, where those of F(4x4, 3x3) would make it five times. The weights are stored
// transformed, which in bf16 takes less room than the floats did.
//
// A task is a run of tiles times a panel of filters. The run's input is transformed once, and serves all its panels.

#include <algorithm>
#include <utility>

#include "backend/cpu/panels.h"
#include "backend/cpu/winograd.h"

namespace nightglass::cpu {
namespace {

constexpr PartitionTable::Costs kSmallTileCosts{.task = 8, .prepare = 0.3};
/// A slab's weights then fill a third of the first-level cache.
constexpr int kSlabSteps = 4;

/// Three taps, `from_stride` apart, at the points 0, 1, -1 and infinity.
void transform_taps(const float* from, Stride from_stride, float* to, Stride to_stride) {
  const float ends = from[0] + from[2 * from_stride];
  to[0] = from[0];
  to[to_stride] = (ends + from[from_stride]) / 2;
  to[2 * to_stride] = (ends - from[from_stride]) / 2;
  to[3 * to_stride] = from[2 * from_stride];
}

class BfloatWinogradConvolution final : public ConvolutionKernel {
 public:
  BfloatWinogradConvolution(const Machine& target, const Step& step, bool lean)
      : ConvolutionKernel(target, step),
        size_(unpooled_size(op, step.inputs[0].shape)),
        blocks_(step.inputs[0].blocks()),
        steps_(ceil_div(blocks_, 2)),
        slab_steps_(ceil_div(steps_, ceil_div(steps_, kSlabSteps))),
        panels_(machine, op.filters, Stride{kSmallWinogradPoints} * steps_ * machine.lanes(), true),
        partitions_(machine, tile_count(size_, kSmallWinogradTile), lean ? kTilePixels : kManyTiles, panels_.count(),
                    kSmallTileCosts),
        group_stride_(Stride{slab_steps_} * kTilePixels * machine.lanes()),
        slab_stride_(group_stride_ * PixelGroups(partitions_.largest()).count),
        input_stride_(staggered(slab_stride_ * ceil_div(steps_, slab_steps_))),
        sum_stride_(staggered(Stride{partitions_.largest()} * machine.panel_filters())) {}

  std::string name() const override { return "Winograd convolution, bf16"; }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

 private:
  void store(const FilterBlock& filters, Address weights) const override {
    constexpr int kSide = kSmallWinogradWindow;
    std::vector<float> points(Stride{filters.count} * filters.channels * kSmallWinogradPoints);
    const float* taps = filters.kernel + filters.place(filters.first).first;
    for (float* to = points.data(); to < points.data() + points.size(); to += kSmallWinogradPoints, taps += 9) {
      std::array<float, 3 * kSide> rows;
      for (int i = 0; i < 3; ++i) transform_taps(taps + 3 * i, 1, &rows[kSide * i], 1);
      for (int j = 0; j < kSide; ++j) transform_taps(&rows[j], kSide, to + j, kSide);
    }
    const ops::Convolution widened{.filters = op.filters, .size = {kSide, kSide}};
    panels_.store({widened, filters.block, filters.first, filters.count, filters.channels, filters.biases,
                   points.data(), filters.first},
                  weights, Stride{steps_} * 2 * machine.lanes(), [](int /*filter*/, int channel) { return channel; });
  }

  // The scratch holds, in this order:
  //   sums   [16 points][block of filters][tile][lane]
  //   inputs [16 points][slab][group of tiles][step of a slab][tile][pair]
  float* inputs_in(float* scratch, int step) const {
    return scratch + kSmallWinogradPoints * sum_stride_ + step / slab_steps_ * slab_stride_ +
           step % slab_steps_ * kTilePixels * machine.lanes();
  }

  std::size_t scratch_floats() const override { return kSmallWinogradPoints * (sum_stride_ + input_stride_); }
  int tasks(int threads) const override { return partitions_.for_threads(threads).count * panels_.count(); }

  void multiply(Address weights, int panel, const PixelGroups& groups, float* scratch) const {
    const int lanes = machine.lanes();
    Gemm gemm{.groups = groups,
              .vectors = panels_.vectors(panel),
              .input_step = kTilePixels * lanes,
              .input_group = group_stride_,
              .pairs = true,
              .upcoming = panels_.weights(weights, panel),
              .output_block = groups.pixels() * lanes};
    const Stride step_weights = lanes * gemm.vectors * lanes;
    gemm.upcoming_step = ceil_div(step_weights, groups.count);
    for (int point = 0; point < kSmallWinogradPoints; ++point) {
      gemm.output = scratch + point * sum_stride_;
      gemm.start = kZeroPanel.data();
      for (int step = 0; step < steps_; step += slab_steps_, gemm.start = nullptr) {
        gemm.steps = std::min(slab_steps_, steps_ - step);
        gemm.input = inputs_in(scratch, step) + point * input_stride_;
        gemm.weights = gemm.upcoming;
        gemm.upcoming += gemm.steps * step_weights;
        machine.microkernels.gemm(gemm);
      }
    }
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int run = task / panels_.count();
    const int panel = task % panels_.count();
    const int lanes = machine.lanes();
    const Partition runs = partitions_.for_threads(worker.threads);
    const int count = runs.size(run);
    const TileRun tiles(size_, kSmallWinogradTile, runs.first(run), count, group_stride_, lanes);
    const BfloatMicrokernels& bfloat = *machine.microkernels.bfloat;

    if (std::exchange(worker.prepared, run) != run) {
      const DeviceTensor& input = arguments.inputs[0];
      for (int block = 0; block < blocks_; block += 2) {
        // An odd block stands in for its missing neighbour too, whose weights are zeros.
        bfloat.winograd_input({block_of(input, image, block), input.layout.shape.height, input.layout.shape.width},
                              block + 1 < blocks_ ? input.layout.block_stride : 0, op.padding, tiles.list.data(), count,
                              inputs_in(worker.scratch, block / 2), input_stride_);
      }
    }
    multiply(arguments.weights, panel, tiles.groups, worker.scratch);
    for (int v = 0; v < panels_.vectors(panel); ++v) {
      const int block = panels_.first_block(panel) + v;
      bfloat.winograd_output(worker.scratch + v * count * lanes, sum_stride_, tiles.list.data(), count,
                             panels_.bias(arguments.weights, panel) + v * lanes,
                             finish_for(op, arguments, image, block, 0),
                             {block_of(arguments.output, image, block), size_.height, size_.width});
    }
  }

  Size size_;
  int blocks_;
  int steps_;  // of the depth at each point: two blocks of channels each
  int slab_steps_;
  Panels panels_;
  PartitionTable partitions_;
  Stride group_stride_;
  Stride slab_stride_;
  // From each of the 16 points to the next.
  Stride input_stride_;
  Stride sum_stride_;
};

}  // namespace

std::unique_ptr<ConvolutionKernel> bfloat_winograd_convolution(const Machine& machine, const Step& step, bool lean) {
  return std::make_unique<BfloatWinogradConvolution>(machine, step, lean);
}

}  // namespace nightglass::cpu
