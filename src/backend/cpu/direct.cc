// Any convolution as a matrix product. A task is a run of output pixels times a panel of filters. The patches of the
// run are gathered once, in the order that the product reads them, and serve all its panels.

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "backend/cpu/panels.h"

namespace nightglass::cpu {
namespace {

// The pixels of a run. With fewer, a pass over the weights takes longer than the arithmetic.
constexpr int kFewPixels = 36;
constexpr int kManyPixels = 96;
constexpr int kMostPixels = 2 * kManyPixels;  // runs are only about as long as wanted

/// The weights of one slab of the depth, for one panel, fill half the first-level cache.
constexpr int kSlabFloats = 4096;
/// With this many filters, it pays to gather even a 1x1 convolution's input into one stream.
constexpr int kFiltersWorthGathering = 128;

class DirectConvolution final : public TiledKernel {
 public:
  DirectConvolution(const Machine& target, const Step& step, bool lean)
      : TiledKernel(target),
        node_(step.node),
        op_(std::get<ops::Convolution>(node_.op)),
        input_(step.inputs[0].shape),
        output_(step.output.shape),
        taps_(op_.size.width * op_.size.height),
        steps_(step.inputs[0].blocks() * taps_),
        slab_steps_(ceil_div(steps_, ceil_div(steps_, slab_limit()))),
        gathers_(taps_ > 1 || input_.width != output_.width || input_.height != output_.height || op_.padding > 0 ||
                 op_.filters >= kFiltersWorthGathering),
        runs_(static_cast<int>(pixels(output_)), run_pixels(lean), machine.threads, kFewPixels),
        panels_(machine, op_.filters, Stride{widest_reach()} * taps_ * machine.lanes()) {}

  std::string name() const override { return taps_ == 1 ? "pointwise convolution" : "direct convolution"; }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

  void load(const Graph& graph, Address weights) const override {
    const int lanes = machine.lanes();
    const int shift = std::countr_zero<unsigned>(lanes);
    int last_filter = -1;
    int first_channel = 0;  // of the filter's group, counted from the first block that its panel reads
    panels_.pack(graph, node_, weights, [&](int filter, int channel, int tap) {
      if (filter != last_filter) {
        first_channel = group_start(filter) - reach(filter / machine.panel_filters()).begin * lanes;
        last_filter = filter;
      }
      channel += first_channel;
      return (Stride{channel >> shift} * taps_ + tap) * lanes + (channel & (lanes - 1));
    });
  }

 private:
  struct Range {
    int begin;
    int end;
  };

  int tasks() const override { return runs_.count * panels_.count(); }

  std::size_t scratch_floats() const override {
    return gathers_ ? round_up(steps_, slab_steps_) * step_floats() * PixelGroups(runs_.largest()).count : 0;
  }

  int slab_limit() const { return std::max(1, kSlabFloats / machine.panel_filters() / machine.lanes()); }

  /// As many as have their patches in a quarter of the second-level cache.
  int run_pixels(bool lean) const {
    const auto fitting = static_cast<int>(machine.level2_bytes / 4 / (sizeof(float) * steps_ * machine.lanes()));
    return std::clamp(fitting / kTilePixels * kTilePixels, lean ? kTilePixels : kFewPixels + 2 * kTilePixels,
                      kManyPixels);
  }

  Stride step_floats() const { return kTilePixels * machine.lanes(); }

  int group_start(int filter) const { return filter / (op_.filters / op_.groups) * (input_.channels / op_.groups); }

  /// The blocks of input that a panel's filters read. With groups, a filter has zeros for its neighbours' channels.
  Range reach(int panel) const {
    const int first = panel * machine.panel_filters();
    const int last = std::min(op_.filters, first + machine.panel_filters()) - 1;
    return {group_start(first) / machine.lanes(),
            ceil_div(group_start(last) + input_.channels / op_.groups, machine.lanes())};
  }

  int widest_reach() const {
    int widest = 0;
    for (int panel = 0; panel * machine.panel_filters() < op_.filters; ++panel) {
      widest = std::max(widest, reach(panel).end - reach(panel).begin);
    }
    return widest;
  }

  /// Patches lie as [slab][pixel group][step][pixel][lane].
  Stride patch_offset(int step, const PixelGroups& groups) const {
    return (Stride{step / slab_steps_} * groups.count * slab_steps_ + step % slab_steps_) * step_floats();
  }

  void gather(const DeviceTensor& input, int image, int first_pixel, const PixelGroups& groups, float* patches) const {
    const int lanes = machine.lanes();
    const int count = groups.pixels();
    std::array<std::int32_t, kMostPixels> offsets;
    for (int group = 0, i = 0; group < groups.count; ++group) {
      for (int p = 0; p < groups.size_of(group); ++p) {
        offsets[i++] = static_cast<std::int32_t>(group * slab_steps_ * step_floats() + p * lanes);
      }
    }
    std::array<std::int32_t, kMostPixels> sources;
    for (int tap = 0; tap < taps_; ++tap) {
      const int down = tap / op_.size.width * op_.dilation - op_.padding;
      const int right = tap % op_.size.width * op_.dilation - op_.padding;
      for (int i = 0, row = first_pixel / output_.width, column = first_pixel % output_.width; i < count; ++i) {
        const int y = row * op_.stride.height + down;
        const int x = column * op_.stride.width + right;
        sources[i] = y >= 0 && y < input_.height && x >= 0 && x < input_.width ? (y * input_.width + x) * lanes : -1;
        if (++column == output_.width) column = 0, ++row;
      }
      for (int block = 0; block < input.layout.blocks(); ++block) {
        machine.routines.gather(block_of(input, image, block), sources.data(),
                                patches + patch_offset(block * taps_ + tap, groups), offsets.data(), count);
      }
    }
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int run = task / panels_.count();
    const int panel = task % panels_.count();
    const int lanes = machine.lanes();
    const Stride first_value = Stride{runs_.first(run)} * lanes;
    const DeviceTensor& input = arguments.inputs[0];
    const Finish finish = finish_for(op_, arguments, image, panels_.first_block(panel), first_value);

    Product product{.groups = PixelGroups(runs_.size(run)),
                    .vectors = panels_.vectors(panel),
                    .input_step = gathers_ ? step_floats() : input.layout.block_stride,
                    .input_group = gathers_ ? slab_steps_ * step_floats() : 0,
                    .output = block_of(arguments.output, image, panels_.first_block(panel)) + first_value,
                    .output_block = arguments.output.layout.block_stride,
                    .start = panels_.bias(arguments.weights, panel)};
    product.upcoming_step = std::min(16, lanes * product.vectors * lanes / product.groups.count);
    if (gathers_ && std::exchange(worker.prepared, run) != run) {
      gather(input, image, runs_.first(run), product.groups, worker.scratch);
    }

    const Range blocks = reach(panel);
    const Range steps{blocks.begin * taps_, blocks.end * taps_};
    for (int step = steps.begin; step < steps.end; step += product.steps) {
      product.steps = std::min(steps.end, round_up(step + 1, slab_steps_)) - step;
      product.input =
          gathers_ ? worker.scratch + patch_offset(step, product.groups) : block_of(input, image, step) + first_value;
      product.weights = panels_.weights(arguments.weights, panel, Stride{step - steps.begin} * lanes);
      product.upcoming = product.weights + product.steps * lanes * product.vectors * lanes;
      if (step + product.steps == steps.end) product.finish = &finish;
      machine.routines.multiply(product);
      product.start = nullptr;
    }
  }

  Node node_;
  ops::Convolution op_;
  Shape input_;
  Shape output_;
  int taps_;
  int steps_;  // a step of the depth is one tap of one block of channels
  int slab_steps_;
  bool gathers_;
  Runs runs_;
  Panels panels_;
};

}  // namespace

std::unique_ptr<Kernel> direct_convolution(const Machine& machine, const Step& step, bool lean) {
  const auto& op = std::get<ops::Convolution>(step.node.op);
  return machine.is_blocked(step) && !op.epilogue.pool ? std::make_unique<DirectConvolution>(machine, step, lean)
                                                       : nullptr;
}

}  // namespace nightglass::cpu
