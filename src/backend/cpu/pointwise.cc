#include "backend/cpu/pointwise.h"

#include <cstring>

#include "backend/cpu/lowp/panels.h"
#include "backend/cpu/panels.h"

namespace nightglass::cpu {
namespace {

using lowp::kWordBytes;

class FloatPointwise final : public Pointwise {
 public:
  FloatPointwise(const Machine& machine, const Step& step)
      : machine_(machine),
        step_(step),
        op_(std::get<ops::Convolution>(step.node.op)),
        steps_(step.inputs[0].blocks()),
        padding_(depth_padding(machine, step)),
        panels_(machine, op_.filters, Stride{steps_} * machine.lanes()) {}

  int panels() const override { return panels_.count(); }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

  void load(const Graph& graph, Address weights) const override {
    read_filters(graph, step_, machine_.lanes(), [&](const FilterBlock& filters) {
      panels_.store(filters, weights, 0, [](int /*filter*/, int channel) { return channel; });
    });
  }

  void multiply(const Operands& operands, int panel, int pixels) const override {
    const int first_block = panels_.first_block(panel);
    const Finish finish{op_.epilogue, operands.residual.at(0, first_block).floats(),
                        operands.residual.block / kWordBytes};
    Gemm gemm{.groups = PixelGroups(pixels),
              .vectors = panels_.vectors(panel),
              .input_step = operands.input.block / kWordBytes,
              .output = operands.output.at(0, first_block).floats(),
              .output_block = operands.output.block / kWordBytes,
              .start = panels_.bias(operands.weights, panel)};
    for (int block = 0; block < steps_; block += gemm.steps, gemm.start = nullptr) {
      gemm.steps = std::min(slab_steps(machine_, gemm.vectors), steps_ - block);
      gemm.input = operands.input.at(0, block).floats();
      gemm.upcoming = gemm.weights = panels_.weights(operands.weights, panel, Stride{block} * machine_.lanes());
      if (block + gemm.steps == steps_) {
        gemm.padding = padding_;
        gemm.finish = &finish;
      }
      machine_.microkernels.gemm(gemm);
    }
  }

 private:
  Machine machine_;
  Step step_;
  ops::Convolution op_;
  int steps_;  // of the depth: a block each
  int padding_;
  Panels panels_;
};

class LowpPointwise final : public Pointwise {
 public:
  LowpPointwise(const Machine& machine, const Step& step)
      : machine_(machine),
        step_(step),
        op_(std::get<ops::Convolution>(step.node.op)),
        blocks_(step.inputs[0].blocks()),
        element_bytes_(static_cast<Stride>(element_bytes(machine.multiplier->type))),
        words_(static_cast<int>(round_up(ceil_div(step.inputs[0].shape.channels * element_bytes_, kWordBytes),
                                         machine.multiplier->word_step()))),
        chunk_(lowp::chunk_pixels(machine)),
        panels_(machine, op_, words_) {}

  int panels() const override { return panels_.count(); }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

  void load(const Graph& graph, Address weights) const override {
    read_filters(graph, step_, machine_.lanes(), [&](const FilterBlock& filters) {
      panels_.store(weights, filters, [](int /*tap*/) { return Stride{0}; });
    });
  }

  Stride scratch_floats(int pixels) const override {
    const Stride bytes = (pixels + machine_.multiplier->pixel_step()) * pixel_bytes();
    return chunk_sums() + round_up(bytes / kWordBytes + 1 + words_, kLineFloats);
  }

  lowp::Pixels pack(const lowp::Pixels& input, int pixels, float* scratch) const override {
    const lowp::Pixels packed{reinterpret_cast<std::byte*>(scratch + chunk_sums()), pixel_bytes(),
                              machine_.lanes() * element_bytes_, machine_.multiplier->type, op_.quantization};
    machine_.lowp->convert(input, packed, pixels, blocks_);
    // The last pixel's words may reach past its channels, and zero times NaN is not zero.
    if (words_ * kWordBytes > packed.pixel) std::memset(packed.at(pixels).data, 0, words_ * kWordBytes - packed.pixel);
    return packed;
  }

  void multiply(const Operands& operands, int panel, int pixels) const override {
    constexpr std::array<Stride, 1> kOneSegment{};
    const lowp::Output output = panels_.output(operands.weights, panel, operands.output, operands.residual);
    lowp::Gemm gemm = panels_.gemm(operands.weights, panel, pixels);
    gemm.pixel = operands.input.pixel;
    gemm.segments = kOneSegment;
    gemm.words = words_;
    gemm.sums = operands.scratch;
    gemm.upcoming_step = 0;
    for (int first = 0; first < pixels; first += chunk_) {
      gemm.input = operands.input.at(first).data;
      gemm.pixels = std::min(chunk_, pixels - first);
      machine_.multiplier->multiply(gemm);
      machine_.lowp->finish(gemm.sums, gemm.pixels, output.at(first));
    }
  }

 private:
  Stride chunk_sums() const { return Stride{chunk_} * machine_.panel_filters(); }
  Stride pixel_bytes() const { return element_bytes_ * blocks_ * machine_.lanes(); }

  Machine machine_;
  Step step_;
  ops::Convolution op_;
  int blocks_;
  Stride element_bytes_;
  int words_;
  int chunk_;
  lowp::Panels panels_;
};

}  // namespace

std::unique_ptr<Pointwise> Pointwise::make(const Machine& machine, const Step& step) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  if (op == nullptr || op->size != Size{1, 1} || op->stride != Size{1, 1} || op->padding != 0 || op->groups != 1 ||
      op->epilogue.pool || is_narrow(step.inputs[0])) {
    return nullptr;
  }
  if (machine.is_lowp(step)) return std::make_unique<LowpPointwise>(machine, step);
  return machine.is_blocked(step) ? std::make_unique<FloatPointwise>(machine, step) : nullptr;
}

}  // namespace nightglass::cpu
