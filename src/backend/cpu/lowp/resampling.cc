// Max pooling, upsampling and copies of channels-last tensors. A task is one row of the output.

#include <algorithm>

#include "backend/cpu/lowp/kernels.h"
#include "backend/cpu/lowp/panels.h"

namespace nightglass::cpu::lowp {
namespace {

class Resampling final : public TiledKernel {
 public:
  Resampling(const Machine& target, const Step& step)
      : TiledKernel(target),
        op_(step.node.op),
        input_(step.inputs[0].shape),
        output_(step.output.shape),
        blocks_(step.output.blocks()) {}

  std::string name() const override { return operation_name(op_); }

 private:
  int tasks(int /*threads*/) const override { return output_.height; }
  std::size_t scratch_floats() const override { return std::size_t{1} * input_.width * blocks_ * machine.lanes(); }

  /// First down the columns into a row of floats, and then along that.
  void pool(const ops::Pool& op, const Pixels& input, int y, const Pixels& output, float* scratch) const {
    const Stride block = machine.lanes() * kWordBytes;
    const Pixels columns{reinterpret_cast<std::byte*>(scratch), blocks_ * block, block};
    const auto window = [&](int position, int stride, int length) {
      const int first = position * stride - op.padding / 2;
      return std::pair(std::max(first, 0), std::min(first + op.size, length) - std::max(first, 0));
    };
    const auto [top, rows] = window(y, op.stride.height, input_.height);
    machine.lowp->transfer(input.at(Stride{top} * input_.width), columns, input_.width, blocks_, rows,
                           input_.width * input.pixel);
    for (int x = 0, pixels = 0; x < output_.width; x += pixels) {
      const auto [left, count] = window(x, op.stride.width, input_.width);
      // All windows that lie whole within the row go together.
      pixels = count < op.size ? 1 : std::min(output_.width - x, (input_.width - op.size - left) / op.stride.width + 1);
      Pixels from = columns.at(left);
      from.pixel *= op.stride.width;
      machine.lowp->transfer(from, output.at(x), pixels, blocks_, count, columns.pixel);
    }
  }

  void run(const Arguments& arguments, int image, int y, Worker worker) const override {
    const Pixels input = pixels_of(arguments.inputs[0], image);
    const Pixels output = pixels_of(arguments.output, image).at(Stride{y} * output_.width);
    if (const auto* op = std::get_if<ops::Pool>(&op_)) return pool(*op, input, y, output, worker.scratch);
    const int stride = output_.width / input_.width;
    for (int phase = 0; phase < stride; ++phase) {
      Pixels to = output.at(phase);
      to.pixel *= stride;
      machine.lowp->convert(input.at(Stride{y / stride} * input_.width), to, input_.width, blocks_);
    }
  }

  Operation op_;
  Shape input_;
  Shape output_;
  int blocks_;
};

}  // namespace

std::unique_ptr<Kernel> resampling_kernel(const Machine& machine, const Step& step) {
  const Operation& op = step.node.op;
  const auto* pool = std::get_if<ops::Pool>(&op);
  // With that much padding, a window may lie wholly outside the image.
  const bool suits = pool != nullptr
                         ? pool->padding - pool->padding / 2 < pool->size
                         : std::holds_alternative<ops::Upsample>(op) || std::holds_alternative<ops::Copy>(op);
  if (!suits || step.output.type == ElementType::float32) return nullptr;
  return step.inputs[0].starts_on_block() && step.output.owns_its_blocks() ? std::make_unique<Resampling>(machine, step)
                                                                           : nullptr;
}

}  // namespace nightglass::cpu::lowp
