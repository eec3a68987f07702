#include <algorithm>

#include "backend/cuda/kernels/per_channel.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensors.h"
#include "backend/cuda/training_queue.h"

namespace nightglass::cuda {
namespace {

template <class Op>
class PerChannelKernel final : public Kernel {
 public:
  PerChannelKernel(const Op& op, const Step& step, const Capabilities& gpu)
      : op_(op), shape_(step.inputs[0].shape), layer_(step.node.layer), multiprocessors_(gpu.multiprocessors) {}

  std::string name() const override { return operation_name(op_); }
  std::size_t scratch_bytes(int batch) const override {
    return std::is_base_of_v<ops::Reduction, Op> ? tiling(batch).scratch_bytes() : 0;
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    PerChannelTensors tensors{.type = arguments.inputs[0].layout.type,
                              .tiling = tiling(arguments.batch),
                              .input = view_of(arguments.inputs[0]),
                              .other = arguments.inputs.size() > 1 ? view_of(arguments.inputs[1]) : View{},
                              .output = view_of(arguments.output),
                              .scratch = arguments.scratch.as<float>()};
    std::ranges::transform(arguments.parameters, tensors.parameters, &Address::as<float>);
    launch_per_channel(stream_of(queue), op_, tensors);
  }

 private:
  ChannelTiling tiling(int batch) const {
    constexpr int kBlocks = ChannelTiling::kBlocks * (std::is_same_v<Op, ops::BatchStatistics> ? 2 : 1);
    return {shape_.channels, batch_rows(pixels(shape_), batch, layer_), kBlocks * multiprocessors_};
  }

  Op op_;
  Shape shape_;
  int layer_;
  int multiprocessors_;
};

class UpdateKernel final : public Kernel {
 public:
  explicit UpdateKernel(const ops::Update& op) : op_(op) {}

  std::string name() const override { return operation_name(op_); }
  void launch(Queue& queue, const Arguments& arguments) const override {
    ArrayUpdate update{op_};
    std::ranges::transform(arguments.parameters, update.parameters, &Address::as<float>);
    training_queue(queue).gather(update);
  }

 private:
  ops::Update op_;
};

/// A layer of the backward pass that adds its last input to what it writes.
template <class Op>
class AddingKernel final : public Kernel {
 public:
  AddingKernel(const Op& op, std::unique_ptr<Kernel> alone) : op_(op), alone_(std::move(alone)) {}

  std::string name() const override { return alone_->name() + " and sum"; }
  std::size_t scratch_bytes(int batch) const override { return alone_->scratch_bytes(batch); }
  void launch(Queue& queue, const Arguments& arguments) const override {
    LayerTensors tensors = layer_tensors(arguments);
    tensors.addend = view_of(arguments.inputs.back());
    launch_layer(stream_of(queue), op_, tensors);
  }

 private:
  Op op_;
  std::unique_ptr<Kernel> alone_;
};

bool is_plain_sum(const Step& step) {
  const auto* add = std::get_if<ops::Add>(&step.node.op);
  return add != nullptr && !add->weighted && add->activation == ops::Activation::linear &&
         step.inputs[0].shape == step.inputs[1].shape && is_readable(step.inputs[1], step.inputs[0].type) &&
         is_writable(step.output, step.inputs[0].type);
}

}  // namespace

std::unique_ptr<Kernel> select_per_channel(const Step& step, const Capabilities& gpu) {
  const auto fits = [&](const Layout& input) {
    return is_readable(input, step.output.type) && input.shape == step.inputs[0].shape;
  };
  const auto* sums = std::get_if<ops::DeltaSums>(&step.node.op);
  if (!step.trainable || !std::ranges::all_of(step.inputs, fits) || !is_writable(step.output, step.output.type) ||
      (sums != nullptr && sums->by_element)) {
    return nullptr;
  }
  const auto select = [&]<class Op>(const Op& op) -> std::unique_ptr<Kernel> {
    if constexpr (requires(const Stream& stream, const PerChannelTensors& tensors) {
                    launch_per_channel(stream, op, tensors);
                  }) {
      return std::make_unique<PerChannelKernel<Op>>(op, step, gpu);
    }
    return nullptr;
  };
  return std::visit(select, step.node.op);
}

std::unique_ptr<Kernel> select_update(const Step& step) {
  const auto* update = std::get_if<ops::Update>(&step.node.op);
  return update != nullptr ? std::make_unique<UpdateKernel>(*update) : nullptr;
}

std::unique_ptr<Kernel> select_trainable_pair(const Step& first, const Step& second, const Capabilities& gpu) {
  if (!is_plain_sum(second)) return fuse_training_pair(first, second, gpu);
  const auto with_sum = [&]<class Op>(const Op& op) -> std::unique_ptr<Kernel> {
    if constexpr (std::is_same_v<Op, ops::BatchNorm>) {
      return select_per_channel(first, gpu);
    } else if constexpr (OneOf<Op, ops::Embed, ops::Interleave, ops::Dropout, ops::Gradient<ops::Pool>,
                               ops::Gradient<ops::Activate>>) {
      if (auto alone = select_layer(first)) return std::make_unique<AddingKernel<Op>>(op, std::move(alone));
    }
    return nullptr;
  };
  return std::visit(with_sum, first.node.op);
}

}  // namespace nightglass::cuda
