// 3x3 convolution with a fifth of the multiplications, or at stride 2 with half. A task is a run of tiles times a panel
// of filters. The run's input is transformed once, and serves all its panels.
//
// The weights stay 3x3 in memory, and are evaluated at each point as they are used, a slab of channels at a time.
// Transformed for good they would take seven times the room, and deep layers would wait for memory.

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/panels.h"
#include "backend/cpu/winograd/tiling.h"

namespace nightglass::cpu {
namespace winograd {
namespace {

/// Evaluating the weights, and waiting for them, costs as much as about four tiles, once for each run. Transforming a
/// tile's input costs a quarter of its product with a panel.
constexpr PartitionTable::Costs kTileCosts{.task = 4, .prepare = 0.25, .shortest_run = 2};

/// A plane has one weight for each channel of a slab and each filter of a panel. The four that are in use at a time
/// then stay in the first-level cache.
constexpr int kSlabChannels = 64;

using Planes = std::array<const float*, kTaps>;

/// Sets the product to evaluate the taps at `point`, and returns the plane that will hold the result: a tap, or
/// `spare`.
const float* set_weights(WinogradProduct& product, const Planes& taps, Point point, int stride, float* spare) {
  const auto polynomial = [&](float node, auto... terms) {
    product.terms = {terms...};
    product.degree = sizeof...(terms) - 1;
    product.node = node;
    product.evaluated = spare;
    return product.degree > 0 ? spare : product.terms[0];
  };
  if (point.tap >= 0) return polynomial(0, taps[point.tap]);
  if (stride == 2) return polynomial(point.node, taps[0], taps[2]);
  // A negative node follows its opposite, whose value is still in `spare`. Only the odd term changes.
  if (point.node < 0) return polynomial(2 * point.node, spare, taps[1]);
  return polynomial(point.node, taps[0], taps[1], taps[2]);
}

class WinogradConvolution final : public ConvolutionKernel {
 public:
  WinogradConvolution(const Machine& target, const Step& step, bool lean)
      : ConvolutionKernel(target, step),
        size_(unpooled_size(op, step.inputs[0].shape)),
        tiling_(Tiling::of(op, step.inputs[0].shape, machine.lanes())),
        blocks_(step.inputs[0].blocks()),
        slabs_(ceil_div(blocks_ * machine.lanes(), kSlabChannels)),
        slab_blocks_(ceil_div(blocks_, slabs_)),
        plane_(Stride{slab_blocks_} * machine.lanes() * product_filters()),
        panels_(machine, round_up(op.filters, product_filters()), Stride{slabs_} * slab_channels() * kTaps * kTaps,
                kWinogradVectors),
        runs_(machine, tiling_.tiles(), lean ? kTilePixels : tiling_.run_tiles(step.inputs[0].shape.channels),
              panels_.count(), kTileCosts),
        block_stride_(Stride{runs_.largest()} * machine.lanes()),
        input_stride_(staggered(slab_blocks_ * block_stride_)),
        sum_stride_(staggered(kWinogradVectors * block_stride_)) {}

  std::string name() const override { return "Winograd convolution"; }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

 private:
  int product_filters() const { return kWinogradVectors * machine.lanes(); }
  int slab_channels() const { return slab_blocks_ * machine.lanes(); }

  // The scratch holds, in this order:
  //   weights [the three taps of a row of points, and then one point][channel of a slab][filter]
  //   sums    [point][block of filters][slot][lane]
  //   inputs  [slab][point][block of a slab][slot][lane]
  float* sums_in(float* scratch) const { return scratch + (kTaps + 1) * plane_; }
  float* inputs_in(float* scratch, int block) const {
    return sums_in(scratch) + tiling_.points() * (sum_stride_ + block / slab_blocks_ * input_stride_) +
           block % slab_blocks_ * block_stride_;
  }
  std::size_t scratch_floats() const override {
    return (kTaps + 1) * plane_ + tiling_.points() * (sum_stride_ + slabs_ * input_stride_);
  }

  /// As [slab][tap][channel of the slab][filter].
  void store(const FilterBlock& filters, Address weights) const override {
    const int slab = slab_channels();
    panels_.store(filters, weights, slab, [&](int /*filter*/, int channel) {
      return Stride{channel / slab} * slab * kTaps * kTaps + channel % slab;
    });
    const bool is_last = filters.first + filters.count == op.filters;
    for (int block = filters.block + 1; is_last && block % kWinogradVectors != 0; ++block)
      panels_.clear(weights, block);
  }

  int tasks(int threads) const override { return runs_.for_threads(threads).count * panels_.count(); }

  /// One row of points of one slab. The product's input and sums are at the row's start.
  void multiply_row(WinogradProduct& product, const float* kernels, const TileRun& run, int row, float* spare) const {
    const float* const input = product.input;
    float* const sums = product.sums;
    const auto multiply_at = [&](int column) {
      const auto [first, count] = run.slots_at(row, column);
      product.tiles = count;
      product.input = input + column * input_stride_ + first * machine.lanes();
      product.sums = sums + column * sum_stride_ + first * machine.lanes();
      machine.microkernels.winograd_product(product);
    };

    // Reduce each column of the kernel to this row's weight. Points 0 and 1 use the left and the right one as they are,
    // and at stride 2 point 2 uses the middle one. At stride 1 that is only evaluated.
    constexpr std::array kTapOfPoint{0, 2, 1};
    const int plain_points = op.stride.width == 1 ? 2 : 3;
    Planes taps;
    for (int column = 0; column < kTaps; ++column) {
      const int tap = kTapOfPoint[column];
      const float* const top = kernels + tap * plane_;
      taps[tap] = set_weights(product, {top, top + kTaps * plane_, top + 2 * kTaps * plane_},
                              point_at(row, op.stride.height), op.stride.height, spare + tap * plane_);
      if (column < plain_points) {
        multiply_at(column);
      } else if (product.degree > 0) {
        product.tiles = 0;
        machine.microkernels.winograd_product(product);
      }
    }
    for (int column = plain_points; column < tiling_.across.points(); ++column) {
      set_weights(product, taps, point_at(column, op.stride.width), op.stride.width, spare + kTaps * plane_);
      if (run.slots_at(row, column).count > 0) multiply_at(column);
    }
  }

  void multiply(Address weights, int panel, const TileRun& run, float* scratch) const {
    const int columns = tiling_.across.points();
    const int register_tiles = tiling_.down.common_points() * tiling_.across.common_points() *
                               ceil_div(static_cast<int>(run.tiles().size()), machine.microkernels.winograd_tiles);
    WinogradProduct product{.block = block_stride_,
                            .upcoming_step = ceil_div(kTaps * kTaps * product_filters(), register_tiles)};
    for (int block = 0; block < blocks_; block += slab_blocks_, product.adds = true) {
      const float* const kernels = panels_.weights(weights, panel, Stride{block} * machine.lanes() * kTaps * kTaps);
      product.blocks = std::min(slab_blocks_, blocks_ - block);
      product.upcoming = kernels + kTaps * kTaps * plane_;
      for (int row = 0; row < tiling_.down.points() && run.slots_at(row, 0).count > 0; ++row) {
        product.input = inputs_in(scratch, block) + row * columns * input_stride_;
        product.sums = sums_in(scratch) + row * columns * sum_stride_;
        multiply_row(product, kernels, run, row, scratch);
      }
    }
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int index = task / panels_.count();
    const int panel = task % panels_.count();
    const Partition runs = runs_.for_threads(worker.threads);
    const TileRun run(tiling_, runs.first(index), runs.size(index));
    const auto points = [&](float* data, Stride stride) {
      return WinogradPoints{run.tiles(), op.stride, data, tiling_.across.points() * stride, stride};
    };

    if (std::exchange(worker.prepared, index) != index) {
      const DeviceTensor& input = arguments.inputs[0];
      for (int block = 0; block < blocks_; ++block) {
        machine.microkernels.winograd_input(
            {block_of(input, image, block), input.layout.shape.height, input.layout.shape.width}, op.padding,
            points(inputs_in(worker.scratch, block), input_stride_));
      }
    }
    multiply(arguments.weights, panel, run, worker.scratch);
    for (int v = 0, block = panels_.first_block(panel); v < kWinogradVectors && block * machine.lanes() < op.filters;
         ++v, ++block) {
      machine.microkernels.winograd_output(points(sums_in(worker.scratch) + v * block_stride_, sum_stride_),
                                           panels_.bias(arguments.weights, panel) + v * machine.lanes(),
                                           finish_for(op, arguments, image, block, 0),
                                           {block_of(arguments.output, image, block), size_.height, size_.width});
    }
  }

  Size size_;
  Tiling tiling_;
  int blocks_;
  int slabs_;
  int slab_blocks_;
  Stride plane_;
  Panels panels_;
  PartitionTable runs_;
  Stride block_stride_;
  // From each point to the next.
  Stride input_stride_;
  Stride sum_stride_;
};

}  // namespace
}  // namespace winograd

bool suits_winograd(const Machine& machine, const ops::Convolution& op, const Layout& input) {
  if (op.size != Size{3, 3} || std::max(op.stride.width, op.stride.height) > 2 || op.dilation != 1) return false;
  if (op.groups != 1 || !machine.reads_blocks(input)) return false;
  const Size size = unpooled_size(op, input.shape);
  return winograd::Tiling::of(op, input.shape, machine.lanes()).cost < 9.0 * size.width * size.height;
}

std::unique_ptr<ConvolutionKernel> winograd_convolution(const Machine& machine, const Step& step, bool lean) {
  // Judged without its pool, as `fuses_pool` did. Pooling forces even tiles, which may cost more, but im2col cannot
  // pool.
  ops::Convolution op = std::get<ops::Convolution>(step.node.op);
  op.epilogue.pool = false;
  const bool suits = machine.is_blocked(step) && suits_winograd(machine, op, step.inputs[0]);
  return suits ? std::make_unique<winograd::WinogradConvolution>(machine, step, lean) : nullptr;
}

}  // namespace nightglass::cpu
