// Convolution of each channel by itself. A task is a band of rows of one block, read from a padded copy that stays in
// the first-level cache.

#include <algorithm>
#include <utility>

#include "backend/cpu/panels.h"

namespace nightglass::cpu {
namespace {

class DepthwiseConvolution final : public TiledKernel {
 public:
  DepthwiseConvolution(const Machine& target, const Step& step)
      : TiledKernel(target),
        node_(step.node),
        op_(std::get<ops::Convolution>(node_.op)),
        input_(step.inputs[0].shape),
        output_(step.output.shape),
        blocks_(step.output.blocks()),
        block_weights_(Stride{1 + op_.size.width * op_.size.height} * machine.lanes()),
        padded_row_(Stride{input_.width + 2 * op_.padding} * machine.lanes()),
        bands_(output_.height, std::max(4, static_cast<int>(kBandFloats / padded_row_ / op_.stride.height)),
               machine.threads, 4) {}

  std::string name() const override { return "depthwise convolution"; }
  std::size_t weight_bytes() const override { return blocks_ * block_weights_ * sizeof(float); }

  void load(const Graph& graph, Address weights) const override {
    const std::vector<float> kernels = graph.read(node_.parameters[0]);
    const std::vector<float> biases = graph.read(node_.parameters[1]);
    const int lanes = machine.lanes();
    const Stride taps = op_.size.width * op_.size.height;
    std::fill_n(weights.as<float>(), blocks_ * block_weights_, 0.F);
    for (int c = 0; c < op_.filters; ++c) {
      float* const lane = weights.as<float>() + c / lanes * block_weights_ + c % lanes;
      lane[0] = biases[c];
      for (Stride tap = 0; tap < taps; ++tap) lane[(1 + tap) * lanes] = flush_tiny(kernels[c * taps + tap]);
    }
  }

 private:
  static constexpr Stride kBandFloats = 4096;

  int rows_read(int output_rows) const {
    return (output_rows - 1) * op_.stride.height + (op_.size.height - 1) * op_.dilation + 1;
  }

  int tasks() const override { return bands_.count * blocks_; }
  std::size_t scratch_floats() const override { return rows_read(bands_.largest()) * padded_row_; }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int band = task / blocks_;
    const int block = task % blocks_;
    const int lanes = machine.lanes();
    const int first_row = bands_.first(band);
    // The blocks of a band have their zeros in the same places.
    if (std::exchange(worker.prepared, band) != band) std::fill_n(worker.scratch, scratch_floats(), 0.F);

    const float* const input = block_of(arguments.inputs[0], image, block);
    const Stride row = Stride{input_.width} * lanes;
    const int top = first_row * op_.stride.height - op_.padding;
    for (int y = std::max(top, 0); y < std::min(top + rows_read(bands_.size(band)), input_.height); ++y) {
      std::copy_n(input + y * row, row, worker.scratch + (y - top) * padded_row_ + op_.padding * lanes);
    }

    for (int i = 0; i < bands_.size(band); ++i) {
      const Stride first_value = Stride{first_row + i} * output_.width * lanes;
      machine.routines.depthwise(op_,
                                 {worker.scratch + i * op_.stride.height * padded_row_, padded_row_,
                                  arguments.weights.as<float>() + block * block_weights_,
                                  block_of(arguments.output, image, block) + first_value, output_.width},
                                 finish_for(op_, arguments, image, block, first_value));
    }
  }

  Node node_;
  ops::Convolution op_;
  Shape input_;
  Shape output_;
  int blocks_;
  Stride block_weights_;
  Stride padded_row_;
  Runs bands_;
};

}  // namespace

std::unique_ptr<Kernel> depthwise_convolution(const Machine& machine, const Step& step) {
  const auto& op = std::get<ops::Convolution>(step.node.op);
  const bool suits = op.groups == op.filters && op.groups == step.inputs[0].shape.channels && !op.epilogue.pool &&
                     machine.is_blocked(step);
  return suits ? std::make_unique<DepthwiseConvolution>(machine, step) : nullptr;
}

}  // namespace nightglass::cpu
