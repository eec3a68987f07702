// 3x3 convolution at stride 1 with a quarter of the multiplications. A task is a run of tiles times a panel of filters.
// The run's input is transformed once, and serves all its panels.
//
// The weights stay 3x3 in memory, and are transformed just before use, a cacheful at a time. Transformed for good they
// would take four times the room, and deep layers would wait for memory longer than the transform takes.

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/panels.h"

namespace nightglass::cpu {
namespace {

constexpr int kManyTiles = 60;

int tile_count(Size size) {
  return ceil_div(size.width, kWinogradTile) * ceil_div(size.height, kWinogradTile);
}

/// Tiles that follow each other in an output of `size`. Their groups go `group_stride` apart.
struct TileRun {
  PixelGroups groups;
  std::array<WinogradTile, 2 * kManyTiles> list;  // runs are only about as long as wanted

  TileRun(Size size, int first, int count, Stride group_stride, int lanes) : groups(count) {
    const int across = ceil_div(size.width, kWinogradTile);
    int y = first / across * kWinogradTile;
    int x = first % across * kWinogradTile;
    for (int group = 0, i = 0; group < groups.count; ++group) {
      for (int p = 0; p < groups.size_of(group); ++p) {
        list[i++] = {y, x, group * group_stride + p * lanes};
        x += kWinogradTile;
        if (x >= size.width) x = 0, y += kWinogradTile;
      }
    }
  }
};

/// Where the sums of any panel can start.
constexpr std::array<float, 64> kZeroPanel{};

/// Transforming the weights, and waiting for them, costs as much as about eight tiles, once for each run. Transforming
/// a tile's input costs a sixth of its product with a panel.
constexpr PartitionTable::Costs kLargeTileCosts{.task = 8, .prepare = 1.0 / 6};

/// The transformed weights of a slab at one point then fit the first-level cache.
constexpr int kSlabChannels = 64;
constexpr int kTaps = 9;

class WinogradConvolution final : public ConvolutionKernel {
 public:
  WinogradConvolution(const Machine& target, const Step& step, bool lean)
      : ConvolutionKernel(target, step),
        size_(unpooled_size(op, step.inputs[0].shape)),
        blocks_(step.inputs[0].blocks()),
        slab_blocks_(ceil_div(blocks_, ceil_div(blocks_ * machine.lanes(), kSlabChannels))),
        panels_(machine, op.filters, Stride{blocks_} * machine.lanes() * kTaps),
        partitions_(machine, tile_count(size_), lean ? kTilePixels : kManyTiles, panels_.count(), kLargeTileCosts),
        group_stride_(Stride{slab_blocks_} * kTilePixels * machine.lanes()),
        input_stride_(staggered(group_stride_ * PixelGroups(partitions_.largest()).count)),
        weight_stride_(staggered(Stride{slab_blocks_} * machine.lanes() * machine.panel_filters())),
        sum_stride_(staggered(Stride{partitions_.largest()} * machine.panel_filters())) {}

  std::string name() const override { return "Winograd convolution"; }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

 private:
  // The scratch holds, in this order:
  //   weights [6 points of a row][channel of a slab][filter]
  //   sums    [36 points][block of filters][tile][lane]
  //   inputs  [slab][36 points][group of tiles][block of a slab][tile][lane]
  float* sums_in(float* scratch) const { return scratch + kWinogradWindow * weight_stride_; }
  float* inputs_in(float* scratch, int block) const {
    return sums_in(scratch) + kWinogradPoints * (sum_stride_ + block / slab_blocks_ * input_stride_) +
           block % slab_blocks_ * kTilePixels * machine.lanes();
  }

  std::size_t scratch_floats() const override {
    return kWinogradWindow * weight_stride_ +
           kWinogradPoints * (sum_stride_ + ceil_div(blocks_, slab_blocks_) * input_stride_);
  }

  void store(const FilterBlock& filters, Address weights) const override {
    panels_.store(filters, weights, 1, [](int /*filter*/, int channel) { return Stride{channel} * kTaps; });
  }

  int tasks(int threads) const override { return partitions_.for_threads(threads).count * panels_.count(); }

  void multiply(Address weights, int panel, const PixelGroups& groups, float* scratch) const {
    const int lanes = machine.lanes();
    Gemm gemm{.groups = groups,
              .vectors = panels_.vectors(panel),
              .input_step = kTilePixels * lanes,
              .input_group = group_stride_,
              .output_block = groups.pixels() * lanes,
              .start = kZeroPanel.data()};
    const Stride step_weights = kTaps * lanes * gemm.vectors * lanes;
    gemm.upcoming_step = ceil_div(step_weights, kWinogradPoints * groups.count);

    for (int block = 0; block < blocks_; block += slab_blocks_, gemm.start = nullptr) {
      gemm.steps = std::min(slab_blocks_, blocks_ - block);
      const float* kernels = panels_.weights(weights, panel, Stride{block} * lanes * kTaps);
      gemm.upcoming = kernels + gemm.steps * step_weights;
      gemm.input = inputs_in(scratch, block);
      gemm.output = sums_in(scratch);
      for (int row = 0; row < kWinogradWindow; ++row) {
        machine.microkernels.winograd_weights(row, kernels, gemm.steps * lanes, gemm.vectors, scratch, weight_stride_);
        for (int column = 0; column < kWinogradWindow; ++column) {
          gemm.weights = scratch + column * weight_stride_;
          machine.microkernels.gemm(gemm);
          gemm.input += input_stride_;
          gemm.output += sum_stride_;
          gemm.upcoming += gemm.upcoming_step * gemm.steps * groups.count;
        }
      }
    }
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int run = task / panels_.count();
    const int panel = task % panels_.count();
    const Partition runs = partitions_.for_threads(worker.threads);
    const int count = runs.size(run);
    const TileRun tiles(size_, runs.first(run), count, group_stride_, machine.lanes());

    if (std::exchange(worker.prepared, run) != run) {
      const DeviceTensor& input = arguments.inputs[0];
      for (int block = 0; block < blocks_; ++block) {
        machine.microkernels.winograd_input(
            {block_of(input, image, block), input.layout.shape.height, input.layout.shape.width}, op.padding,
            tiles.list.data(), count, inputs_in(worker.scratch, block), input_stride_);
      }
    }
    multiply(arguments.weights, panel, tiles.groups, worker.scratch);
    for (int v = 0; v < panels_.vectors(panel); ++v) {
      const int block = panels_.first_block(panel) + v;
      machine.microkernels.winograd_output(
          sums_in(worker.scratch) + v * count * machine.lanes(), sum_stride_, tiles.list.data(), count,
          panels_.bias(arguments.weights, panel) + v * machine.lanes(), finish_for(op, arguments, image, block, 0),
          {block_of(arguments.output, image, block), size_.height, size_.width});
    }
  }

  Size size_;
  int blocks_;
  int slab_blocks_;
  Panels panels_;
  PartitionTable partitions_;
  Stride group_stride_;
  // From each of the 36 points to the next.
  Stride input_stride_;
  Stride weight_stride_;
  Stride sum_stride_;
};

}  // namespace

bool suits_winograd(const Machine& machine, const ops::Convolution& op, const Layout& input) {
  if (op.size != Size{3, 3} || op.stride != Size{1, 1} || op.dilation != 1 || op.groups != 1) return false;
  if (!machine.reads_blocks(input)) return false;
  // In multiply-adds for each pair of a channel and a filter. A transform of data costs about as much as five products
  // with the same tile, and that of the weights three more tiles.
  const Size size = unpooled_size(op, input.shape);
  const double transforms = 5.0 / input.shape.channels + 5.0 / op.filters;
  return kWinogradPoints * (tile_count(size) * (1 + transforms) + 3) < double{kTaps} * size.width * size.height;
}

std::unique_ptr<ConvolutionKernel> winograd_convolution(const Machine& machine, const Step& step, bool lean) {
  const bool suits =
      machine.is_blocked(step) && suits_winograd(machine, std::get<ops::Convolution>(step.node.op), step.inputs[0]);
  return suits ? std::make_unique<WinogradConvolution>(machine, step, lean) : nullptr;
}

}  // namespace nightglass::cpu
