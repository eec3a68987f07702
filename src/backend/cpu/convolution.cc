#include "backend/cpu/convolution.h"

namespace nightglass::cpu {
namespace {

/// A convolution whose weights change between launches: one of detection's kernels, loaded into scratch memory each
/// time. That takes as long as the arithmetic for a hundred pixels, and a mini-batch has thousands.
class LiveConvolution final : public Kernel {
 public:
  LiveConvolution(const Step& step, std::unique_ptr<ConvolutionKernel> kernel)
      : backwards_(std::get<ops::Convolution>(step.node.op).transposed), kernel_(std::move(kernel)) {}

  std::string name() const override { return kernel_->name() + (backwards_ ? ", backwards" : ""); }
  std::size_t scratch_bytes(int batch) const override { return packed_bytes() + kernel_->scratch_bytes(batch); }

  void launch(Queue& queue, const Arguments& arguments) const override {
    kernel_->load(team_of(queue), arguments.parameters[0].as<float>(), arguments.parameters[1].as<float>(),
                  arguments.scratch);
    Arguments packed = arguments;
    packed.weights = arguments.scratch;
    packed.scratch = arguments.scratch + packed_bytes();
    kernel_->launch(queue, packed);
  }

 private:
  std::size_t packed_bytes() const { return round_up(kernel_->weight_bytes(), Buffer::kAlignment); }

  bool backwards_;
  std::unique_ptr<ConvolutionKernel> kernel_;
};

}  // namespace

ConvolutionKernel::ConvolutionKernel(const Machine& target, const Step& step)
    : TiledKernel(target),
      op(std::get<ops::Convolution>(step.node.op)),
      parameters_(step.node.parameters),
      channels_(step.inputs[0].shape.channels / op.groups) {}

void ConvolutionKernel::store_block(int block, const float* kernel, int kernel_first, const float* biases,
                                    Address weights) const {
  const int first = block * machine.lanes();
  store({op, block, first, lesser(machine.lanes(), op.filters - first), channels_, biases, kernel, kernel_first},
        weights);
}

void ConvolutionKernel::load(const Graph& graph, Address weights) const {
  const std::vector<float> biases = graph.read(parameters_[1]);
  const std::size_t columns = graph.parameters[parameters_[0]].columns;
  read_in_pieces(graph, parameters_[0], machine.lanes(), [&](std::size_t first_row, std::span<const float> rows) {
    const int first = static_cast<int>(first_row);
    for (int filter = first; filter < first + static_cast<int>(rows.size() / columns); filter += machine.lanes()) {
      store_block(filter / machine.lanes(), rows.data(), first, biases.data(), weights);
    }
  });
}

void ConvolutionKernel::load(Team& team, const float* kernel, const float* biases, Address weights) const {
  team.for_each(ceil_div(op.filters, machine.lanes()),
                [&](int block, Team::Member& /*member*/) { store_block(block, kernel, 0, biases, weights); });
}

std::unique_ptr<Kernel> convolution_kernel(const Machine& machine, const Step& step, bool lean) {
  if (!std::holds_alternative<ops::Convolution>(step.node.op)) return nullptr;
  std::unique_ptr<ConvolutionKernel> kernel = narrow_convolution(machine, step);
  if (!kernel) kernel = depthwise_convolution(machine, step);
  if (!kernel) kernel = winograd_convolution(machine, step, lean);
  if (!kernel) kernel = direct_convolution(machine, step, lean);
  if (!kernel || !step.live) return kernel;
  return std::make_unique<LiveConvolution>(step, std::move(kernel));
}

}  // namespace nightglass::cpu
