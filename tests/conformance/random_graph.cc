#include "conformance/random_graph.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <random>

namespace nightglass::test {
namespace {

using ops::Activation;

/// Draws only from the engine itself, whose output is the same in every standard library.
class Builder {
 public:
  explicit Builder(unsigned seed) : engine_(seed) {}

  GraphWithInput random() {
    const int channels = pick({1, 3, 3, 3, 4, 5, 16, 19});
    start({channels, between(1, 30), between(1, 30)}, pick({1, 1, 2, 3}));
    for (int steps = between(3, 9); steps > 0; --steps) tensors_.push_back(step(tensors_.back()));
    if (between(0, 2) == 0) tensors_.push_back(head(tensors_.back()));
    graph_.outputs = {tensors_.back(), any_tensor()};
    return {graph_, input_};
  }

  GraphWithInput lone(Shape input, const ops::Convolution& op, Activation activation, int batch) {
    start({3, input.height, input.width}, batch);
    const TensorId widened = convolve(Graph::kInput, {.filters = input.channels}, Activation::leaky);
    graph_.outputs = {convolve(widened, op, activation)};
    return {graph_, input_};
  }

  GraphWithInput bottleneck(const Bottleneck& block) {
    start({3, block.input.height, block.input.width}, block.batch);
    const TensorId first = same_size_convolution(Graph::kInput, block.input.channels);
    TensorId last = block.wide > 0 ? convolve(first, {.filters = block.wide}, block.activation) : first;
    const int channels = shape(last).channels;
    last = convolve(last, {channels, {3, 3}, block.stride, 1, 1, channels}, block.activation);
    if (block.narrow > 0) last = convolve(last, {.filters = block.narrow}, Activation::linear);
    graph_.outputs = {block.residual ? add(ops::Add{.activation = block.activation}, {last, first}) : last};
    return {graph_, input_};
  }

 private:
  int between(int least, int most) { return least + static_cast<int>(engine_() % (most - least + 1)); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[engine_() % choices.size()];
  }

  std::vector<float> values(std::size_t count, float centre, float spread) {
    std::vector<float> result(count);
    for (float& value : result) value = centre + spread * (static_cast<float>(engine_() >> 8) / (1 << 23) - 1);
    return result;
  }

  ParameterId parameter(std::size_t rows, std::size_t columns, float centre, float spread) {
    return graph_.add_parameter({rows, columns,
                                 [all = values(rows * columns, centre, spread), columns](
                                     const Graph&, std::size_t first_row, std::span<float> out) {
                                   std::copy_n(&all[first_row * columns], out.size(), out.begin());
                                 }});
  }

  void start(Shape input, int batch) {
    graph_ = Graph(input);
    input_ = {{batch, input.channels, input.height, input.width}, values(batch * elements(input), 0.5F, 0.5F)};
  }

  Shape shape(TensorId id) const { return graph_.shapes[id]; }
  TensorId add(const Operation& op, std::vector<TensorId> inputs, std::vector<ParameterId> parameters = {}) {
    return graph_.add(op, std::move(inputs), std::move(parameters), static_cast<int>(tensors_.size()));
  }

  TensorId any_tensor() { return tensors_[engine_() % tensors_.size()]; }
  int any_channels() { return pick({1, 3, 8, 8, 13, 16, 16, 24, 32, 32, 37, 48, 64, 72}); }
  Activation any_activation() {
    return pick({Activation::linear, Activation::leaky, Activation::leaky, Activation::relu, Activation::mish,
                 Activation::swish, Activation::logistic, Activation::relu6, Activation::elu});
  }

  TensorId same_size_as(TensorId id) {
    const TensorId other = any_tensor();
    return shape(other).height == shape(id).height && shape(other).width == shape(id).width ? other : id;
  }

  TensorId activate(TensorId id, Activation activation) {
    return activation == Activation::linear ? id : add(ops::Activate{activation}, {id});
  }

  TensorId convolve(TensorId in, const ops::Convolution& op, Activation activation) {
    const int fan_in = shape(in).channels / op.groups * op.size.width * op.size.height;
    const ParameterId kernel = parameter(op.filters, fan_in, 0, std::sqrt(4.F / static_cast<float>(fan_in)));
    const ParameterId bias = parameter(1, op.filters, 0, 0.3F);
    if (between(0, 1) == 0) return activate(add(op, {in}, {kernel, bias}), activation);
    const std::vector norm{parameter(1, op.filters, 1, 0.25F), bias, parameter(1, op.filters, 0, 0.1F),
                           parameter(1, op.filters, 1.1F, 0.5F)};
    return activate(add(ops::BatchNorm{}, {add(op, {in}, {kernel})}, norm), activation);
  }

  TensorId same_size_convolution(TensorId in, int filters) {
    const int size = pick({1, 3});
    return convolve(in, {.filters = filters, .size = {size, size}, .padding = size / 2}, any_activation());
  }

  TensorId any_convolution(TensorId in) {
    const int size = pick({1, 2, 3, 3, 3, 5});
    const int stride = pick({1, 1, 2, 3});
    const int dilation = pick({1, 1, 1, 2});
    ops::Convolution op{
        any_channels(), {size, size}, {stride, pick({stride, stride, 1})}, size / 2 * dilation, dilation};
    const int reach = (size - 1) * dilation + 1;
    if (std::min(shape(in).height, shape(in).width) >= reach) op.padding = pick({op.padding, op.padding, 0, 2});

    const int channels = shape(in).channels;
    op.groups = pick({1, 1, channels, channels % 4 == 0 ? 4 : 1});
    if (op.groups > 1) op.filters = op.groups * (op.groups == channels ? pick({1, 1, 2}) : between(1, 12));
    return convolve(in, op, any_activation());
  }

  TensorId pool(TensorId in) {
    const int size = pick({2, 2, 3, 5, 9});
    const int stride = pick({1, 2});
    const auto kind = pick({ops::Pool::Kind::max, ops::Pool::Kind::max, ops::Pool::Kind::average});
    return add(ops::Pool{kind, size, {stride, stride}, size - 1}, {in});
  }

  TensorId slice(TensorId in) {
    const int channels = shape(in).channels;
    if (channels % 2 == 0) return add(ops::Slice{between(0, 1) * channels / 2, channels / 2}, {in});
    const int first = between(0, channels - 1);
    return add(ops::Slice{first, between(1, channels - first)}, {in});
  }

  TensorId excite(TensorId in) {
    const TensorId factors =
        convolve(add(ops::GlobalAverage{}, {in}), {.filters = shape(in).channels}, Activation::logistic);
    return add(ops::Multiply{}, {factors, in});
  }

  TensorId head(TensorId in) {
    const ops::Head op{
        .classes = pick({1, 4, 20}), .anchors = between(1, 3), .network = {64, 64}, .scale_xy = pick({1.F, 1.2F})};
    const TensorId logits = convolve(in, {.filters = op.anchors * (5 + op.classes)}, Activation::linear);
    return add(op, {logits}, {parameter(1, 2 * op.anchors, 20, 10)});
  }

  TensorId step(TensorId in) {
    if (shape(in).channels > 100) return same_size_convolution(in, any_channels());
    const bool even = shape(in).height % 2 == 0 && shape(in).width % 2 == 0;
    switch (between(0, 12)) {
      case 0:
        return pool(in);
      case 1:
        return add(ops::Pool{.size = 2, .stride = {2, 2}, .padding = 1}, {same_size_convolution(in, any_channels())});
      case 2:
        return activate(add(ops::Add{}, {same_size_convolution(in, shape(in).channels), in}), any_activation());
      case 3:
        return activate(add(ops::Add{}, {in, same_size_as(in)}), any_activation());
      case 4:
        return add(ops::Concat{}, {same_size_convolution(in, any_channels()), same_size_as(in), in});
      case 5:
        return slice(in);
      case 6:
        if (pixels(shape(in)) < 200) return add(ops::Upsample{between(2, 3), pick({1.F, 0.5F})}, {in});
        return even ? add(ops::Reorg{2}, {in}) : pool(in);
      case 7:
        return between(0, 1) == 0 ? excite(in) : add(ops::Multiply{}, {activate(in, Activation::logistic), in});
      case 8:
      case 9:
        return same_size_convolution(in, any_channels());
      default:
        return any_convolution(in);
    }
  }

  std::mt19937 engine_;
  Graph graph_{Shape{1, 1, 1}};
  Tensor input_;
  std::vector<TensorId> tensors_{Graph::kInput};
};

}  // namespace

GraphWithInput random_graph(unsigned seed) {
  return Builder(seed).random();
}

GraphWithInput lone_convolution(Shape input, const ops::Convolution& op, ops::Activation activation, int batch) {
  return Builder(1).lone(input, op, activation, batch);
}

GraphWithInput bottleneck_graph(const Bottleneck& block) {
  return Builder(1).bottleneck(block);
}

}  // namespace nightglass::test
