// Convolution of each channel by itself. A task is a band of rows of one block. The usual 3x3 window reads the
// input where it lies, and any other a padded copy that stays in the first-level cache.

#include <algorithm>
#include <utility>

#include "backend/cpu/convolution.h"

namespace nightglass::cpu {
namespace {

class DepthwiseConvolution final : public ConvolutionKernel {
 public:
  DepthwiseConvolution(const Machine& target, const Step& step)
      : ConvolutionKernel(target, step),
        input_(step.inputs[0].shape),
        output_(step.output.shape),
        is_usual_(is_usual_window(op)),
        blocks_(step.output.blocks()),
        block_weights_(depthwise_block_floats(op.size, machine.lanes())),
        padded_row_(Stride{input_.width + 2 * op.padding} * machine.lanes()),
        bands_(output_.height, std::max(4, static_cast<int>(kBandFloats / padded_row_ / op.stride.height)),
               machine.threads, 4) {}

  std::string name() const override { return "depthwise convolution"; }
  std::size_t weight_bytes() const override { return blocks_ * block_weights_ * sizeof(float); }

 private:
  static constexpr Stride kBandFloats = 4096;

  int rows_read(int output_rows) const {
    return (output_rows - 1) * op.stride.height + (op.size.height - 1) * op.dilation + 1;
  }

  void store(const FilterBlock& filters, Address weights) const override {
    store_depthwise(filters, machine.lanes(), weights.as<float>() + filters.block * block_weights_);
  }

  int tasks(int /*threads*/) const override { return bands_.count * blocks_; }
  std::size_t scratch_floats() const override { return (is_usual_ ? 1 : rows_read(bands_.largest())) * padded_row_; }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int band = task / blocks_;
    const int block = task % blocks_;
    const int lanes = machine.lanes();
    const int first_row = bands_.first(band);
    // The blocks of a band have their zeros in the same places.
    if (std::exchange(worker.prepared, band) != band) std::fill_n(worker.scratch, scratch_floats(), 0.F);

    const float* const input = block_of(arguments.inputs[0], image, block);
    const Stride row = Stride{input_.width} * lanes;
    const int top = first_row * op.stride.height - op.padding;
    const int end = std::min(top + rows_read(bands_.size(band)), input_.height);
    for (int y = std::max(top, 0); y < end && !is_usual_; ++y) {
      std::copy_n(input + y * row, row, worker.scratch + (y - top) * padded_row_ + op.padding * lanes);
    }

    const auto row_at = [&](int y) { return y >= 0 && y < input_.height ? input + y * row : worker.scratch; };
    const float* const weights = arguments.weights.as<float>() + block * block_weights_;
    float* const output = block_of(arguments.output, image, block);
    for (int i = 0; i < bands_.size(band); ++i) {
      const int down = i * op.stride.height;
      const Stride first = Stride{first_row + i} * output_.width * lanes;
      const Finish finish = finish_for(op, arguments, image, block, first);
      if (is_usual_) {
        const int y = top + down;
        machine.microkernels.depthwise_3x3(
            op.stride.width, {{row_at(y), row_at(y + 1), row_at(y + 2)}, input_.width, weights, output + first},
            finish);
      } else {
        machine.microkernels.depthwise(
            op, {worker.scratch + down * padded_row_, padded_row_, weights, output + first, output_.width}, finish);
      }
    }
  }

  Shape input_;
  Shape output_;
  bool is_usual_;
  int blocks_;
  Stride block_weights_;
  Stride padded_row_;
  Partition bands_;
};

}  // namespace

bool is_depthwise(const Machine& machine, const Step& step) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  return op != nullptr && op->groups == op->filters && op->groups == step.inputs[0].shape.channels &&
         !op->epilogue.pool && machine.is_blocked(step);
}

bool is_usual_window(const ops::Convolution& op) {
  return op.size == Size{3, 3} && op.padding == 1 && op.dilation == 1 && op.stride.width <= 2;
}

void store_depthwise(const FilterBlock& filters, int lanes, float* to) {
  std::fill_n(to, depthwise_block_floats(filters.op.size, lanes), 0.F);
  for (int lane = 0; lane < filters.count; ++lane) {
    const ops::FilterWeights place = filters.place(filters.first + lane);
    to[lane] = filters.biases[filters.first + lane];
    for (int tap = 0; tap < filters.taps(); ++tap) {
      to[(1 + tap) * lanes + lane] = flush_tiny(filters.kernel[ops::weight_index(place, 0, tap)]);
    }
  }
}

std::unique_ptr<ConvolutionKernel> depthwise_convolution(const Machine& machine, const Step& step) {
  return is_depthwise(machine, step) ? std::make_unique<DepthwiseConvolution>(machine, step) : nullptr;
}

}  // namespace nightglass::cpu
