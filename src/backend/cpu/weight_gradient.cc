// The delta of a convolution's weights: for each tap, the correlation of the output's delta with the shifted input.
//
// A task is a panel of filters and a range of channels over a share of the pixels, with sums of its own. The shares
// depend on the shapes alone, and are added up in order, so the result does not depend on the threads.

#include <algorithm>
#include <utility>

#include "backend/cpu/kernel.h"
#include "ops/derivatives.h"

namespace nightglass::cpu {
namespace {

class WeightGradientKernel final : public Kernel {
 public:
  WeightGradientKernel(const Machine& machine, const ops::Convolution& op, const Step& step)
      : microkernels_(machine.microkernels),
        op_(op),
        input_(step.inputs[1].shape),
        output_(step.inputs[0].shape),
        depthwise_(op.groups > 1),
        taps_(op.size.width * op.size.height),
        channels_(input_.channels / op.groups),
        adjacent_channels_(is_narrow(step.inputs[1]) ? channels_ : machine.lanes()),
        panels_(Partition::of_count(step.inputs[0].blocks(),
                                    ceil_div(step.inputs[0].blocks(), depthwise_ ? 1 : WeightGradient::kMostVectors))),
        range_(std::min(channels_, taps_ > 1 ? kRangeOfManyTaps : kRangeOfOneTap)),
        bands_(output_.height, ceil_div(kBandPixels, output_.width)) {}

  std::string name() const override { return depthwise_ ? "depthwise weight gradient" : "weight gradient"; }
  std::size_t scratch_bytes(int batch) const override {
    return shares(batch) * pieces() * piece_floats() * sizeof(float);
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    const Partition bands = Partition::of_count(arguments.batch * bands_.count, shares(arguments.batch));
    auto* const scratch = arguments.scratch.as<float>();
    pool_of(queue).parallel_for(bands.count * pieces(), [&](int task, ThreadPool::Worker& /*worker*/) {
      const int share = task / pieces();
      float* const sums = scratch + task * piece_floats();
      std::fill_n(sums, piece_floats(), 0.F);
      for (int band = bands.first(share); band < bands.first(share + 1); ++band) {
        add_band(arguments, band / bands_.count, band % bands_.count, piece(task % pieces()), sums);
      }
    });
    pool_of(queue).parallel_for(pieces(), [&](int index, ThreadPool::Worker& /*worker*/) {
      float* const sums = scratch + index * piece_floats();
      for (int share = 1; share < bands.count; ++share) {
        microkernels_.add(sums, sums + piece_floats() * pieces() * share, sums, piece_floats() / microkernels_.lanes);
      }
      add_to_kernel(sums, piece(index), arguments.parameters[0].as<float>());
    });
  }

 private:
  /// A band's deltas stay in the first-level cache while a range's channels and taps go by.
  static constexpr int kBandPixels = 160;
  static constexpr int kRangeOfManyTaps = 32;
  static constexpr int kRangeOfOneTap = 128;
  static constexpr int kWantedTasks = 64;

  /// A part of the kernel. Its sums lie as [tap][channel of the range][filter of the panel].
  struct Piece {
    int panel;
    int first_channel;
    int channels;
  };

  int pieces() const { return panels_.count * ceil_div(channels_, range_); }
  Piece piece(int index) const {
    const int first = index / panels_.count * range_;
    return {index % panels_.count, first, std::min(range_, channels_ - first)};
  }
  Stride piece_floats() const { return Stride{taps_} * range_ * panels_.largest() * microkernels_.lanes; }
  int shares(int batch) const { return std::min(batch * bands_.count, ceil_div(kWantedTasks, pieces())); }

  /// The outputs, among `all`, whose window has this tap inside the image.
  static ops::Span inside(ops::Span all, int offset, int stride, int extent) {
    return {std::max(all.begin, ceil_div(std::max(-offset, 0), stride)),
            std::min(all.end, ceil_div(std::max(extent - offset, 0), stride))};
  }

  void add_band(const Arguments& arguments, int image, int band, const Piece& part, float* sums) const {
    const Layout& delta = arguments.inputs[0].layout;
    const Layout& input = arguments.inputs[1].layout;
    const int first_filter = panels_.first(part.panel) * microkernels_.lanes;
    WeightGradient job{.vectors = panels_.size(part.panel),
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
      for (int c = 0; c < part.channels; c += job.channels) {
        const int lane = (part.first_channel + c) % adjacent_channels_;
        job.channels = std::min({WeightGradient::kMostChannels, part.channels - c, adjacent_channels_ - lane});
        job.input = corner + (part.first_channel + c) / adjacent_channels_ * input.block_stride + lane;
        job.sums = sums + (Stride{tap} * range_ + c) * job.vectors * microkernels_.lanes;
        (depthwise_ ? microkernels_.depthwise_weight_gradient : microkernels_.weight_gradient)(job);
      }
    }
  }

  void add_to_kernel(const float* sums, const Piece& part, float* kernel) const {
    const int first = panels_.first(part.panel) * microkernels_.lanes;
    const int width = panels_.size(part.panel) * microkernels_.lanes;
    const int filters = std::min(width, op_.filters - first);
    for (Stride f = 0; f < filters; ++f) {
      float* weight = kernel + ((first + f) * channels_ + part.first_channel) * taps_;
      for (Stride c = 0; c < part.channels; ++c) {
        for (Stride tap = 0; tap < taps_; ++tap) *weight++ += sums[(tap * range_ + c) * width + f];
      }
    }
  }

  const Microkernels& microkernels_;
  ops::Convolution op_;
  Shape input_;
  Shape output_;
  bool depthwise_;
  int taps_;
  int channels_;           // of one filter
  int adjacent_channels_;  // of the input, in memory
  Partition panels_;       // of blocks of filters
  int range_;              // the channels of a task
  Partition bands_;
};

/// A task is one filter of the phases' kernel.
class PhaseKernels final : public Kernel {
 public:
  explicit PhaseKernels(const ops::PhaseKernels& op) : op_(op) {}

  std::string name() const override { return operation_name(op_); }

  void launch(Queue& queue, const Arguments& arguments) const override {
    const int window = op_.window();
    const Stride taps = Stride{window} * window;
    const Stride kernel_taps = Stride{op_.size} * op_.size;
    pool_of(queue).parallel_for(op_.stride * op_.stride * op_.channels, [&](int task, ThreadPool::Worker& /*worker*/) {
      const int phase = task / op_.channels;
      const float* const from = arguments.parameters[0].as<float>() + task % op_.channels * kernel_taps;
      float* const to = arguments.parameters[1].as<float>() + task * taps * op_.filters;
      for (int tap = 0; tap < taps; ++tap) {
        const int row = phase / op_.stride + op_.stride * (window - 1 - tap / window);
        const int column = phase % op_.stride + op_.stride * (window - 1 - tap % window);
        const bool exists = row < op_.size && column < op_.size;
        for (Stride f = 0; f < op_.filters; ++f) {
          to[f * taps + tap] = exists ? from[f * op_.channels * kernel_taps + row * op_.size + column] : 0;
        }
      }
    });
  }

 private:
  ops::PhaseKernels op_;
};

}  // namespace

std::unique_ptr<Kernel> weight_gradient(const Machine& machine, const Step& step) {
  if (const auto* phases = std::get_if<ops::PhaseKernels>(&step.node.op))
    return std::make_unique<PhaseKernels>(*phases);
  const auto* gradient = std::get_if<ops::WeightGradient<ops::Convolution>>(&step.node.op);
  if (gradient == nullptr || !machine.reads_blocks(step.inputs[0])) return nullptr;
  const ops::Convolution& op = gradient->op;
  const Layout& input = step.inputs[1];
  const bool dense = op.groups == 1 && (machine.reads_blocks(input) || is_narrow(input));
  const bool depthwise = op.groups == op.filters && op.groups == input.shape.channels && machine.reads_blocks(input);
  return dense || depthwise ? std::make_unique<WeightGradientKernel>(machine, op, step) : nullptr;
}

}  // namespace nightglass::cpu
