// The first convolution, on an image of a few interleaved channels. There each row of a window is one run of floats, so
// the GEMM reads a padded copy of the rows as it is. A task is one row of output.

#include <algorithm>

#include "backend/cpu/panels.h"

namespace nightglass::cpu {
namespace {

class NarrowConvolution final : public ConvolutionKernel {
 public:
  NarrowConvolution(const Machine& target, const Step& step)
      : ConvolutionKernel(target, step),
        input_(step.inputs[0].shape),
        output_(step.output.shape),
        pooling_(op.epilogue.pool ? 2 : 1),
        input_rows_(op.size.height + (pooling_ - 1) * op.stride.height),
        padded_row_(round_up(Stride{input_.width + 2 * op.padding} * input_.channels, machine.lanes())),
        runs_(output_.width, kRunPixels / pooling_),
        panels_(machine, op.filters, Stride{op.size.height} * op.size.width * input_.channels) {}

  std::string name() const override { return "first convolution"; }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

 private:
  /// Few enough that their sums are still in the first-level cache for the epilogue.
  static constexpr int kRunPixels = 60;

  void store(const FilterBlock& filters, Address weights) const override {
    panels_.store(filters, weights, input_.channels, [](int /*filter*/, int channel) { return channel; });
  }

  int tasks(int /*threads*/) const override { return output_.height; }

  Stride unpooled_floats() const { return op.epilogue.pool ? 4 * runs_.largest() * machine.panel_filters() : 0; }
  std::size_t scratch_floats() const override { return unpooled_floats() + input_rows_ * padded_row_; }

  void copy_rows(const float* image, int top, float* padded) const {
    const Stride row = Stride{input_.width} * input_.channels;
    const Stride margin = Stride{op.padding} * input_.channels;
    for (int y = top; y < top + input_rows_; ++y, padded += padded_row_) {
      const Stride copied = y >= 0 && y < input_.height ? row : 0;
      std::fill_n(padded, margin, 0.F);
      if (copied > 0) std::copy_n(image + y * row, row, padded + margin);
      std::fill(padded + margin + copied, padded + padded_row_, 0.F);
    }
  }

  /// Computes the GEMM's row and the next into `unpooled`, and pools them into the GEMM's output.
  void multiply_and_pool(Gemm gemm, float* unpooled) const {
    float* const output = gemm.output;
    const Stride output_block = gemm.output_block;
    const int width = gemm.groups.pixels();
    gemm.output = unpooled;
    gemm.output_block = 2 * width * machine.lanes();
    machine.microkernels.gemm(gemm);
    gemm.input += op.stride.height * padded_row_;
    gemm.output += width * machine.lanes();
    machine.microkernels.gemm(gemm);
    for (int v = 0; v < gemm.vectors; ++v) {
      machine.microkernels.max_pool_row({.size = 2, .stride = {2, 2}}, {unpooled + v * gemm.output_block, 2, width},
                                        nullptr, output + v * output_block, width / 2);
    }
  }

  void run(const Arguments& arguments, int image, int y, Worker worker) const override {
    float* const padded = worker.scratch + unpooled_floats();
    copy_rows(block_of(arguments.inputs[0], image, 0), y * pooling_ * op.stride.height - op.padding, padded);
    const Stride pixel = Stride{op.stride.width} * input_.channels;

    for (int panel = 0; panel < panels_.count(); ++panel) {
      for (int run = 0; run < runs_.count; ++run) {
        const Stride first_value = (Stride{y} * output_.width + runs_.first(run)) * machine.lanes();
        const Finish finish = finish_for(op, arguments, image, panels_.first_block(panel), first_value);
        const Gemm gemm{.groups = PixelGroups(runs_.size(run) * pooling_),
                        .steps = op.size.height,
                        .vectors = panels_.vectors(panel),
                        .input = padded + runs_.first(run) * pooling_ * pixel,
                        .input_step = padded_row_,
                        .narrow_step = op.size.width * input_.channels,
                        .narrow_pixel = pixel,
                        .weights = panels_.weights(arguments.weights, panel),
                        .output = block_of(arguments.output, image, panels_.first_block(panel)) + first_value,
                        .output_block = arguments.output.layout.block_stride,
                        .start = panels_.bias(arguments.weights, panel),
                        .finish = &finish};
        if (op.epilogue.pool) {
          multiply_and_pool(gemm, worker.scratch);
        } else {
          machine.microkernels.gemm(gemm);
        }
      }
    }
  }

  Shape input_;
  Shape output_;
  int pooling_;
  int input_rows_;
  Stride padded_row_;
  Partition runs_;
  Panels panels_;
};

}  // namespace

bool suits_narrow(const ops::Convolution& op, const Layout& input) {
  return is_narrow(input) && op.dilation == 1 && op.groups == 1;
}

std::unique_ptr<ConvolutionKernel> narrow_convolution(const Machine& machine, const Step& step) {
  const auto& op = std::get<ops::Convolution>(step.node.op);
  const bool suits = suits_narrow(op, step.inputs[0]) && machine.writes_blocks(step.output) &&
                     (!op.epilogue.residual || machine.reads_blocks(step.inputs[1]));
  return suits ? std::make_unique<NarrowConvolution>(machine, step) : nullptr;
}

}  // namespace nightglass::cpu
