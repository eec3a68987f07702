#include <algorithm>
#include <optional>
#include <vector>

#include "backend/cuda/kernels/generic.h"
#include "backend/cuda/kernels/layers.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensors.h"
#include "backend/cuda/trainable.h"
#include "backend/generic_kernel.h"
#include "backend/stored_weights.h"

namespace nightglass::cuda {
namespace {

template <class Op>
class BlockKernel final : public Kernel {
 public:
  explicit BlockKernel(const Op& op, std::size_t image_scratch_bytes = 0)
      : op_(op), image_scratch_bytes_(image_scratch_bytes) {}

  std::string name() const override { return operation_name(op_); }
  bool can_overlap() const override { return true; }
  std::size_t scratch_bytes(int batch) const override { return batch * image_scratch_bytes_; }
  void launch(Queue& queue, const Arguments& arguments) const override {
    launch_layer(stream_of(queue), op_, layer_tensors(arguments));
  }

 private:
  Op op_;
  std::size_t image_scratch_bytes_;
};

/// Its weights are few, so they stay in fp32.
class DepthwiseKernel final : public ConvolutionKernel {
 public:
  DepthwiseKernel(const ops::Convolution& op, const Step& step)
      : node_(step.node),
        taps_(static_cast<std::size_t>(op.size.width) * op.size.height),
        channels_(round_up(op.filters, kBlock)) {}

  std::string name() const override { return "depthwise convolution"; }
  std::size_t weight_bytes() const override { return kernel_offset() + taps_ * channels_ * sizeof(float); }

  void load(const Graph& graph, Address weights) const override {
    std::vector<float> bias = graph.read(node_.parameters[1]);
    bias.resize(channels_);
    write_weights(bias, ElementType::float32, node_.layer, weights);
    const std::vector<float> by_channel = graph.read(node_.parameters[0]);
    std::vector<float> by_tap(taps_ * channels_);
    for (std::size_t i = 0; i < by_channel.size(); ++i) by_tap[i % taps_ * channels_ + i / taps_] = by_channel[i];
    write_weights(by_tap, ElementType::float32, node_.layer, weights + kernel_offset());
  }

  Packing packing(const TrainableWeights& trainable, Address weights) const override {
    return {trainable, std::get<ops::Convolution>(node_.op), (weights + kernel_offset()).as<float>(),
            weights.as<float>()};
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    LayerTensors tensors = layer_tensors(arguments);
    tensors.bias = arguments.weights.as<float>();
    tensors.weights = (arguments.weights + kernel_offset()).as<float>();
    launch_layer(stream_of(queue), std::get<ops::Convolution>(node_.op), tensors);
  }

 private:
  std::size_t kernel_offset() const { return channels_ * sizeof(float); }

  Node node_;
  std::size_t taps_;
  std::size_t channels_;
};

class OutputKernel final : public Kernel {
 public:
  explicit OutputKernel(std::optional<ops::Head> head) : head_(head) {}

  std::string name() const override { return head_ ? "yolo head" : "output"; }
  bool can_overlap() const override { return true; }
  void launch(Queue& queue, const Arguments& arguments) const override {
    launch_output(stream_of(queue), head_ ? &*head_ : nullptr, layer_tensors(arguments));
  }

 private:
  std::optional<ops::Head> head_;
};

class ElementKernel final : public GenericKernel {
 public:
  using GenericKernel::GenericKernel;

  void launch(Queue& queue, const Arguments& arguments) const override {
    GenericTensors tensors{.batch = arguments.batch, .output = storage_of(arguments.output)};
    if (!arguments.inputs.empty()) tensors.input = storage_of(arguments.inputs[0]);
    if (arguments.inputs.size() > 1) tensors.other = storage_of(arguments.inputs[1]);
    find_parameters(arguments, tensors.parameters);
    launch_generic(stream_of(queue), op(), tensors);
  }
};

template <class Op>
std::unique_ptr<Kernel> select_blockwise(const Op& op, const Step& /*step*/) {
  if constexpr (requires(const Stream& stream) { launch_layer(stream, op, LayerTensors{}); }) {
    return std::make_unique<BlockKernel<Op>>(op);
  }
  return nullptr;
}

std::unique_ptr<Kernel> select_blockwise(const ops::Convolution& op, const Step& step) {
  const bool depthwise = op.groups > 1 && op.groups == op.filters && op.groups == step.inputs[0].shape.channels;
  return depthwise && !op.epilogue.pool ? std::make_unique<DepthwiseKernel>(op, step) : nullptr;
}

std::unique_ptr<Kernel> select_blockwise(const ops::Add& op, const Step& step) {
  const bool simple = !op.weighted && step.inputs[0].shape == step.inputs[1].shape;
  return simple ? std::make_unique<BlockKernel<ops::Add>>(op) : nullptr;
}

std::unique_ptr<Kernel> select_blockwise(const ops::Multiply& op, const Step& step) {
  const bool by_channel = step.inputs[0].shape.channels == step.output.shape.channels;
  return by_channel ? std::make_unique<BlockKernel<ops::Multiply>>(op) : nullptr;
}

std::unique_ptr<Kernel> select_blockwise(const ops::Embed& op, const Step& /*step*/) {
  return op.first_channel % kBlock == 0 ? std::make_unique<BlockKernel<ops::Embed>>(op) : nullptr;
}

std::unique_ptr<Kernel> select_blockwise(const ops::Interleave& op, const Step& /*step*/) {
  return op.shape.channels % kBlock == 0 ? std::make_unique<BlockKernel<ops::Interleave>>(op) : nullptr;
}

std::unique_ptr<Kernel> select_blockwise(const ops::Gradient<ops::Pool>& gradient, const Step& step) {
  const Layout& delta = step.inputs[0];
  const std::size_t winners = keeps_winners(gradient.op) ? pixels(delta.shape) * delta.blocks() * kBlock : 0;
  return std::make_unique<BlockKernel<ops::Gradient<ops::Pool>>>(gradient, winners * element_bytes(delta.type));
}

std::unique_ptr<Kernel> select_output(const Step& step) {
  if (std::holds_alternative<ops::Copy>(step.node.op)) return std::make_unique<OutputKernel>(std::nullopt);
  const auto* head = std::get_if<ops::Head>(&step.node.op);
  const bool yolo =
      head != nullptr && (head->kind == ops::Head::Kind::yolo || head->kind == ops::Head::Kind::gaussian_yolo);
  return yolo ? std::make_unique<OutputKernel>(*head) : nullptr;
}

}  // namespace

LayerTensors layer_tensors(const Arguments& arguments) {
  return {.type = arguments.inputs[0].layout.type,
          .batch = arguments.batch,
          .input = view_of(arguments.inputs[0]),
          .other = arguments.inputs.size() > 1 ? view_of(arguments.inputs[1]) : View{},
          .output = view_of(arguments.output),
          .weights = arguments.parameters.empty() ? nullptr : arguments.parameters[0].as<float>(),
          .scratch = arguments.scratch.as<std::byte>(),
          .role = arguments.neighbours.role};
}

std::unique_ptr<Kernel> select_layer(const Step& step) {
  if (step.inputs.empty()) return nullptr;
  const ElementType type = step.inputs[0].type;
  if (!std::ranges::all_of(step.inputs, [&](const Layout& input) { return is_readable(input, type); })) return nullptr;
  if (step.output.block_shift == 0) return select_output(step);
  if (!is_writable(step.output, type)) return nullptr;
  return std::visit([&](const auto& op) { return select_blockwise(op, step); }, step.node.op);
}

std::unique_ptr<Kernel> select_generic(const Graph& graph, const Step& step) {
  return std::make_unique<ElementKernel>(graph, step);
}

}  // namespace nightglass::cuda
