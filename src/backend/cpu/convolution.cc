#include "backend/cpu/convolution.h"

namespace nightglass::cpu {
namespace {

/// A convolution whose weights change between launches: one of detection's kernels, loaded into scratch memory each
/// time. That takes as long as the arithmetic for a hundred pixels, and a mini-batch has thousands.
class TrainableConvolution final : public Kernel {
 public:
  TrainableConvolution(const Step& step, std::unique_ptr<ConvolutionKernel> kernel)
      : backwards_(std::get<ops::Convolution>(step.node.op).transposed), kernel_(std::move(kernel)) {}

  std::string name() const override { return kernel_->name() + (backwards_ ? ", backwards" : ""); }
  std::size_t scratch_bytes(int batch) const override { return packed_bytes() + kernel_->scratch_bytes(batch); }

  void launch(Queue& queue, const Arguments& arguments) const override {
    kernel_->load(pool_of(queue), arguments.parameters[0].as<float>(), arguments.parameters[1].as<float>(),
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

/// `kernel` begins with the filter `kernel_first`.
FilterBlock filter_block(const Step& step, int lanes, int block, const float* kernel, int kernel_first,
                         const float* biases) {
  const auto& op = std::get<ops::Convolution>(step.node.op);
  const int first = block * lanes;
  const int channels = step.inputs[0].shape.channels / op.groups;
  return {op, block, first, lesser(lanes, op.filters - first), channels, biases, kernel, kernel_first};
}

}  // namespace

void read_filters(const Graph& graph, const Step& step, int lanes, FunctionRef<void(const FilterBlock&)> take) {
  const ParameterId kernel = step.node.parameters[0];
  const std::vector<float> biases = graph.read(step.node.parameters[1]);
  const std::vector<float> scales =
      step.node.parameters.size() > 2 ? graph.read(step.node.parameters[2]) : std::vector<float>();
  read_in_pieces(graph, kernel, lanes, [&](std::size_t first_row, std::span<const float> rows) {
    const int first = static_cast<int>(first_row);
    const int end = first + static_cast<int>(rows.size() / graph.parameters[kernel].columns);
    for (int filter = first; filter < end; filter += lanes) {
      FilterBlock filters = filter_block(step, lanes, filter / lanes, rows.data(), first, biases.data());
      filters.scales = scales.data();
      take(filters);
    }
  });
}

ConvolutionKernel::ConvolutionKernel(const Machine& target, const Step& step)
    : TiledKernel(target), op(std::get<ops::Convolution>(step.node.op)), step_(step) {}

void ConvolutionKernel::load(const Graph& graph, Address weights) const {
  read_filters(graph, step_, machine.lanes(), [&](const FilterBlock& filters) { store(filters, weights); });
}

void ConvolutionKernel::load(ThreadPool& pool, const float* kernel, const float* biases, Address weights) const {
  pool.parallel_for(ceil_div(op.filters, machine.lanes()), [&](int block, ThreadPool::Worker& /*worker*/) {
    store(filter_block(step_, machine.lanes(), block, kernel, 0, biases), weights);
  });
}

std::unique_ptr<Kernel> convolution_kernel(const Machine& machine, const Step& step, bool lean) {
  if (!std::holds_alternative<ops::Convolution>(step.node.op)) return nullptr;
  std::unique_ptr<ConvolutionKernel> kernel = narrow_convolution(machine, step);
  if (!kernel) kernel = depthwise_convolution(machine, step);
  if (!kernel) kernel = winograd_convolution(machine, step, lean);
  if (!kernel) kernel = im2col_convolution(machine, step, lean);
  if (!kernel || !step.trainable) return kernel;
  return std::make_unique<TrainableConvolution>(step, std::move(kernel));
}

}  // namespace nightglass::cpu
