// The delta of a convolution's kernel: for each tap, the correlation of the output's delta with the shifted input.
//
// A task is a panel of filters over a share of the images, with sums of its own. The shares depend on the shapes alone,
// and are added up in order, so the result does not depend on the threads.

#include <algorithm>
#include <utility>

#include "backend/cpu/kernel.h"
#include "ops/derivatives.h"

namespace nightglass::cpu {
namespace {

class KernelGradient final : public Kernel {
 public:
  KernelGradient(const Machine& machine, const ops::Convolution& op, const Step& step)
      : routines_(machine.routines),
        op_(op),
        input_(step.inputs[1].shape),
        output_(step.inputs[0].shape),
        depthwise_(op.groups > 1),
        taps_(op.size.width * op.size.height),
        channels_(input_.channels / op.groups),
        adjacent_channels_(is_narrow(step.inputs[1]) ? channels_ : machine.lanes()),
        panels_(Runs::of_count(step.inputs[0].blocks(),
                               ceil_div(step.inputs[0].blocks(), depthwise_ ? 1 : Correlation::kMostVectors))),
        bands_(output_.height, ceil_div(kBandPixels, output_.width)) {}

  std::string name() const override { return depthwise_ ? "depthwise kernel gradient" : "kernel gradient"; }
  std::size_t scratch_bytes(int batch) const override { return shares(batch) * share_floats() * sizeof(float); }

  void launch(Queue& queue, const Arguments& arguments) const override {
    const Runs images = Runs::of_count(arguments.batch, shares(arguments.batch));
    team_of(queue).for_each(images.count * panels_.count, [&](int task, Team::Member& /*member*/) {
      const int share = task / panels_.count;
      const int panel = task % panels_.count;
      float* const sums = sums_of(arguments, share, panel);
      std::fill_n(sums, block_floats() * panels_.size(panel), 0.F);
      for (int image = images.first(share); image < images.first(share + 1); ++image) {
        for (int band = 0; band < bands_.count; ++band) correlate(arguments, image, band, panel, sums);
      }
    });
    team_of(queue).for_each(panels_.count, [&](int panel, Team::Member& /*member*/) {
      for (int share = 0; share < images.count; ++share)
        add_to_kernel(sums_of(arguments, share, panel), panel, arguments.parameters[0].as<float>());
    });
  }

 private:
  /// A band's deltas stay in the first-level cache while all channels and taps go by.
  static constexpr int kBandPixels = 160;
  static constexpr int kWantedTasks = 32;

  int shares(int batch) const { return std::min(batch, ceil_div(kWantedTasks, panels_.count)); }
  Stride block_floats() const { return Stride{taps_} * channels_ * routines_.lanes; }
  Stride share_floats() const { return block_floats() * panels_.total; }

  /// [tap][channel][filter of the panel]
  float* sums_of(const Arguments& arguments, int share, int panel) const {
    return arguments.scratch.as<float>() + share * share_floats() + panels_.first(panel) * block_floats();
  }

  /// The outputs, among `all`, whose window has this tap inside the image.
  static ops::Span inside(ops::Span all, int offset, int stride, int extent) {
    return {std::max(all.begin, ceil_div(std::max(-offset, 0), stride)),
            std::min(all.end, ceil_div(std::max(extent - offset, 0), stride))};
  }

  void correlate(const Arguments& arguments, int image, int band, int panel, float* sums) const {
    const Layout& delta = arguments.inputs[0].layout;
    const Layout& input = arguments.inputs[1].layout;
    const int first_filter = panels_.first(panel) * routines_.lanes;
    Correlation job{.vectors = panels_.size(panel),
                    .delta_block = delta.block_stride,
                    .delta_row = output_.width * delta.pixel_stride,
                    .input_pixel = op_.stride.width * input.pixel_stride,
                    .input_row = Stride{op_.stride.height} * input_.width * input.pixel_stride};

    for (int tap = 0; tap < taps_; ++tap) {
      const int down = tap / op_.size.width * op_.dilation - op_.padding;
      const int right = tap % op_.size.width * op_.dilation - op_.padding;
      const ops::Span rows =
          inside({bands_.first(band), bands_.first(band + 1)}, down, op_.stride.height, input_.height);
      const ops::Span columns = inside({0, output_.width}, right, op_.stride.width, input_.width);
      job.rows = rows.end - rows.begin;
      job.columns = columns.end - columns.begin;
      if (job.rows < 1 || job.columns < 1) continue;
      if (job.columns * delta.pixel_stride == job.delta_row && job.columns * job.input_pixel == job.input_row) {
        job.columns *= std::exchange(job.rows, 1);
      }
      job.delta = arguments.inputs[0].address.as<float>() + delta.index(image, first_filter, rows.begin, columns.begin);
      const float* const corner =
          arguments.inputs[1].address.as<float>() + input.index(image, depthwise_ ? first_filter : 0,
                                                                rows.begin * op_.stride.height + down,
                                                                columns.begin * op_.stride.width + right);
      for (int c = 0; c < channels_; c += job.channels) {
        const int lane = c % adjacent_channels_;
        job.channels = std::min({Correlation::kMostChannels, channels_ - c, adjacent_channels_ - lane});
        job.input = corner + c / adjacent_channels_ * input.block_stride + lane;
        job.sums = sums + (Stride{tap} * channels_ + c) * job.vectors * routines_.lanes;
        (depthwise_ ? routines_.correlate_lanes : routines_.correlate)(job);
      }
    }
  }

  void add_to_kernel(const float* sums, int panel, float* kernel) const {
    const int first = panels_.first(panel) * routines_.lanes;
    const int width = panels_.size(panel) * routines_.lanes;
    const int filters = std::min(width, op_.filters - first);
    for (Stride c = 0; c < channels_; ++c) {
      for (Stride f = 0; f < filters; ++f) {
        float* const weights = kernel + ((first + f) * channels_ + c) * taps_;
        for (Stride tap = 0; tap < taps_; ++tap) weights[tap] += sums[(tap * channels_ + c) * width + f];
      }
    }
  }

  const Routines& routines_;
  ops::Convolution op_;
  Shape input_;
  Shape output_;
  bool depthwise_;
  int taps_;
  int channels_;           // of one filter
  int adjacent_channels_;  // of the input, in memory
  Runs panels_;            // of blocks of filters
  Runs bands_;
};

}  // namespace

std::unique_ptr<Kernel> kernel_gradient(const Machine& machine, const Step& step) {
  const auto* gradient = std::get_if<ops::KernelGradient<ops::Convolution>>(&step.node.op);
  if (gradient == nullptr || !machine.reads_blocks(step.inputs[0])) return nullptr;
  const ops::Convolution& op = gradient->op;
  const Layout& input = step.inputs[1];
  const bool dense = op.groups == 1 && (machine.reads_blocks(input) || is_narrow(input));
  const bool depthwise = op.groups == op.filters && op.groups == input.shape.channels && machine.reads_blocks(input);
  return dense || depthwise ? std::make_unique<KernelGradient>(machine, op, step) : nullptr;
}

}  // namespace nightglass::cpu
