// Any convolution as im2col and a GEMM. A task is a run of output pixels times a panel of filters. The patches of the
// run are gathered once, in the order that the GEMM reads them, and serve all its panels.

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "backend/cpu/panels.h"

namespace nightglass::cpu {
namespace {

// The pixels of a run. With fewer, a pass over the weights takes longer than the arithmetic.
constexpr int kFewPixels = 48;
constexpr int kManyPixels = 96;
constexpr int kMostPixels = 2 * kManyPixels;  // runs are only about as long as wanted

constexpr PartitionTable::Costs kDirectCosts{.task = 12, .prepare = 0.1};

/// With this many filters, it pays to gather even a 1x1 convolution's input into one stream.
constexpr int kFiltersWorthGathering = 128;

class Im2colConvolution final : public ConvolutionKernel {
 public:
  Im2colConvolution(const Machine& target, const Step& step, bool lean)
      : ConvolutionKernel(target, step),
        input_(step.inputs[0].shape),
        output_(step.output.shape),
        taps_(op.size.width * op.size.height),
        steps_(step.inputs[0].blocks() * taps_),
        padding_(depth_padding(machine, step)),
        slab_steps_(ceil_div(steps_, ceil_div(steps_, slab_steps(machine, machine.microkernels.panel_vectors)))),
        gathers_(taps_ > 1 || input_.width != output_.width || input_.height != output_.height || op.padding > 0 ||
                 op.filters >= kFiltersWorthGathering),
        panels_(machine, op.filters, Stride{widest_reach()} * taps_ * machine.lanes()),
        partitions_(machine, static_cast<int>(pixels(output_)), run_pixels(lean), panels_.count(), kDirectCosts) {}

  std::string name() const override { return std::string(taps_ == 1 ? "pointwise" : "direct") + " convolution"; }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

 private:
  struct Range {
    int begin;
    int end;
  };

  using Sources = std::array<std::int32_t, kMostPixels>;

  void store(const FilterBlock& filters, Address weights) const override {
    const int lanes = machine.lanes();
    const int shift = std::countr_zero<unsigned>(lanes);
    const int first_read = reach(filters.first / machine.panel_filters()).begin * lanes;
    panels_.store(filters, weights, lanes, [&](int filter, int channel) {
      if (op.groups > 1) channel += group_start(filter) - first_read;
      return Stride{channel >> shift} * taps_ * lanes + (channel & (lanes - 1));
    });
  }

  int tasks(int threads) const override { return partitions_.for_threads(threads).count * panels_.count(); }

  std::size_t scratch_floats() const override {
    return gathers_ ? round_up(steps_, slab_steps_) * step_floats() * PixelGroups(partitions_.largest()).count : 0;
  }

  /// As many as have their patches in a quarter of the second-level cache.
  int run_pixels(bool lean) const {
    const auto fitting = static_cast<int>(machine.level2_bytes / 4 / (sizeof(float) * steps_ * machine.lanes()));
    return std::clamp(fitting / kTilePixels * kTilePixels, lean ? kTilePixels : kFewPixels, kManyPixels);
  }

  Stride step_floats() const { return kTilePixels * machine.lanes(); }

  int group_start(int filter) const { return filter / (op.filters / op.groups) * (input_.channels / op.groups); }

  /// The blocks of input that a panel's filters read. With groups, a filter has zeros for its neighbours' channels.
  Range reach(int panel) const {
    const int first = panel * machine.panel_filters();
    const int last = std::min(op.filters, first + machine.panel_filters()) - 1;
    return {group_start(first) / machine.lanes(),
            ceil_div(group_start(last) + input_.channels / op.groups, machine.lanes())};
  }

  int widest_reach() const {
    int widest = 0;
    for (int panel = 0; panel * machine.panel_filters() < op.filters; ++panel) {
      widest = std::max(widest, reach(panel).end - reach(panel).begin);
    }
    return widest;
  }

  /// Patches lie as [slab][pixel group][step][pixel][lane].
  Stride patch_offset(int step, const PixelGroups& groups) const {
    return (Stride{step / slab_steps_} * groups.count * slab_steps_ + step % slab_steps_) * step_floats();
  }

  /// Where one tap of each of a run's windows lies within a block.
  void find_sources(int tap, int first_pixel, int count, Sources& sources) const {
    const int down = tap / op.size.width * op.dilation - op.padding;
    const int right = tap % op.size.width * op.dilation - op.padding;
    const int lanes = machine.lanes();
    for (int i = 0, row = first_pixel / output_.width, column = first_pixel % output_.width; i < count; ++i) {
      const int y = row * op.stride.height + down;
      const int x = column * op.stride.width + right;
      sources[i] = y >= 0 && y < input_.height && x >= 0 && x < input_.width ? (y * input_.width + x) * lanes : -1;
      if (++column == output_.width) column = 0, ++row;
    }
  }

  void gather(const DeviceTensor& input, int image, int first_pixel, const PixelGroups& groups, float* patches) const {
    const int count = groups.pixels();
    Sources offsets;
    for (int group = 0, i = 0; group < groups.count; ++group) {
      for (int p = 0; p < groups.size_of(group); ++p) {
        offsets[i++] = static_cast<std::int32_t>(group * slab_steps_ * step_floats() + p * machine.lanes());
      }
    }
    Sources sources;
    for (int tap = 0; tap < taps_; ++tap) {
      find_sources(tap, first_pixel, count, sources);
      for (int block = 0, step = tap; step < steps_; ++block, step += taps_) {
        machine.microkernels.gather({block_of(input, image, block), sources.data()},
                                    patches + patch_offset(step, groups), offsets.data(), count);
      }
    }
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int run = task / panels_.count();
    const int panel = task % panels_.count();
    const int lanes = machine.lanes();
    const Partition runs = partitions_.for_threads(worker.threads);
    const Stride first_value = Stride{runs.first(run)} * lanes;
    const DeviceTensor& input = arguments.inputs[0];
    const Finish finish = finish_for(op, arguments, image, panels_.first_block(panel), first_value);

    Gemm gemm{.groups = PixelGroups(runs.size(run)),
              .vectors = panels_.vectors(panel),
              .input_step = gathers_ ? step_floats() : input.layout.block_stride,
              .input_group = gathers_ ? slab_steps_ * step_floats() : 0,
              .output = block_of(arguments.output, image, panels_.first_block(panel)) + first_value,
              .output_block = arguments.output.layout.block_stride,
              .start = panels_.bias(arguments.weights, panel)};
    gemm.upcoming_step = ceil_div(lanes * gemm.vectors * lanes, gemm.groups.count);
    if (gathers_ && std::exchange(worker.prepared, run) != run) {
      gather(input, image, runs.first(run), gemm.groups, worker.scratch);
    }

    const Range blocks = reach(panel);
    const Range steps{blocks.begin * taps_, blocks.end * taps_};
    for (int step = steps.begin; step < steps.end; step += gemm.steps) {
      gemm.steps = std::min(steps.end, round_up(step + 1, slab_steps_)) - step;
      gemm.input =
          gathers_ ? worker.scratch + patch_offset(step, gemm.groups) : block_of(input, image, step) + first_value;
      gemm.weights = panels_.weights(arguments.weights, panel, Stride{step - steps.begin} * lanes);
      gemm.upcoming = gemm.weights + gemm.steps * lanes * gemm.vectors * lanes;
      if (step + gemm.steps == steps.end) {
        gemm.padding = padding_;
        gemm.finish = &finish;
      }
      machine.microkernels.gemm(gemm);
      gemm.start = nullptr;
    }
  }

  Shape input_;
  Shape output_;
  int taps_;
  int steps_;  // of the depth: one tap of one block of channels each
  int padding_;
  int slab_steps_;
  bool gathers_;
  Panels panels_;
  PartitionTable partitions_;
};

}  // namespace

int depth_padding(const Machine& machine, const Step& step) {
  const auto& op = std::get<ops::Convolution>(step.node.op);
  if (op.size != Size{1, 1} || op.groups > 1) return 0;
  const int channels = step.inputs[0].shape.channels;
  return round_up(channels, machine.lanes()) - channels;
}

std::unique_ptr<ConvolutionKernel> im2col_convolution(const Machine& machine, const Step& step, bool lean) {
  const auto& op = std::get<ops::Convolution>(step.node.op);
  return machine.is_blocked(step) && !op.epilogue.pool ? std::make_unique<Im2colConvolution>(machine, step, lean)
                                                       : nullptr;
}

}  // namespace nightglass::cpu
