#include "backend/cpu/kernel.h"
#include "ops/evaluate.h"

namespace nightglass::cpu {
namespace {

/// A convolution whose weights change between launches: one of detection's kernels, loaded into scratch memory each
/// time. That takes as long as the arithmetic for a few hundred pixels, and a mini-batch has thousands.
class LiveConvolution final : public Kernel {
 public:
  LiveConvolution(const Step& step, std::unique_ptr<Kernel> kernel)
      : op_(std::get<ops::Convolution>(step.node.op)),
        channels_(step.inputs[0].shape.channels / op_.groups),
        kernel_(std::move(kernel)) {}

  std::string name() const override { return kernel_->name() + (op_.transposed ? ", backwards" : ""); }
  std::size_t scratch_bytes(int batch) const override { return packed_bytes() + kernel_->scratch_bytes(batch); }

  void launch(Queue& queue, const Arguments& arguments) const override {
    kernel_->load(as_parameters(arguments.parameters[0].as<float>(), arguments.parameters[1].as<float>()),
                  arguments.scratch);
    Arguments packed = arguments;
    packed.weights = arguments.scratch;
    packed.scratch = arguments.scratch + packed_bytes();
    kernel_->launch(queue, packed);
  }

 private:
  std::size_t packed_bytes() const { return round_up(kernel_->weight_bytes(), Buffer::kAlignment); }

  /// A graph of nothing but parameter 0, the kernel in the usual order, and parameter 1, the bias.
  Graph as_parameters(const float* weights, const float* bias) const {
    const int taps = op_.size.width * op_.size.height;
    Graph graph({1, 1, 1});
    graph.add_parameter({static_cast<std::size_t>(op_.filters), static_cast<std::size_t>(channels_) * taps,
                         [this, weights, taps](const Graph&, std::size_t first_row, std::span<float> out) {
                           auto filter = static_cast<int>(first_row);
                           for (auto next = out.begin(); next != out.end(); ++filter) {
                             const ops::FilterWeights place(op_, channels_, filter);
                             for (int c = 0; c < channels_; ++c) {
                               for (int tap = 0; tap < taps; ++tap) *next++ = weights[place.index(c, tap)];
                             }
                           }
                         }});
    graph.add_parameter(constant_parameter({bias, bias + op_.filters}));
    return graph;
  }

  ops::Convolution op_;
  int channels_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace

std::unique_ptr<Kernel> convolution_kernel(const Machine& machine, const Step& step, bool lean) {
  if (!std::holds_alternative<ops::Convolution>(step.node.op)) return nullptr;
  Step stored = step;
  if (step.live) stored.node.parameters = {0, 1};
  std::unique_ptr<Kernel> kernel = narrow_convolution(machine, stored);
  if (!kernel) kernel = depthwise_convolution(machine, stored);
  if (!kernel) kernel = winograd_convolution(machine, stored, lean);
  if (!kernel) kernel = direct_convolution(machine, stored, lean);
  if (!kernel || !step.live) return kernel;
  return std::make_unique<LiveConvolution>(step, std::move(kernel));
}

}  // namespace nightglass::cpu
