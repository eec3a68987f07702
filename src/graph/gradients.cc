// Each operation's gradient. Where other operations can express it they do, and so it runs on their tuned kernels.

#include "graph/gradients.h"

#include <algorithm>
#include <optional>

#include "base/errors.h"

namespace nightglass {
namespace {

/// What one node's gradient rule works with.
class Backward {
 public:
  Backward(Graph& graph, const BackwardRequest& request)
      : graph_(graph), request_(request), wanted_(graph.shapes.size()), deltas_(graph.shapes.size()) {}

  void run(std::size_t forward_nodes);

  const Node& node() const { return node_; }
  /// Of the node's output.
  TensorId delta() const { return *deltas_[node_.output]; }
  Shape shape(int input = 0) const { return graph_.shapes[node_.inputs[input]]; }
  Shape output_shape() const { return graph_.shapes[node_.output]; }

  TensorId add(const Operation& op, std::vector<TensorId> inputs, std::vector<ParameterId> parameters = {}) {
    return graph_.add(op, std::move(inputs), std::move(parameters), node_.layer);
  }
  ParameterId zeros(std::size_t count) { return zeros(1, count); }
  ParameterId zeros(std::size_t rows, std::size_t columns) {
    return graph_.add_parameter(filled_parameter(rows, columns, 0));
  }

  /// Adds `make()` to the delta of one of the node's inputs, if anything before it learns.
  void send(int input, FunctionRef<TensorId()> make) {
    if (wanted_[node_.inputs[input]]) accumulate(node_.inputs[input], make());
  }

  /// The same for a Gradient of the node's operation, which reads the delta and `other`.
  template <class Op>
  void send_gradient(const Op& op, std::optional<TensorId> other, const std::vector<ParameterId>& parameters = {},
                     int input = 0) {
    send(input, [&] {
      return add(ops::Gradient<Op>{op, shape(input)}, other ? std::vector{delta(), *other} : std::vector{delta()},
                 parameters);
    });
  }

  std::optional<ParameterId> delta_of(std::size_t parameter) const {
    const auto found = request_.deltas.find(node_.parameters[parameter]);
    return found != request_.deltas.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Adds `op`, with an item for each of the parameter's values, if that parameter learns.
  template <class Reduction>
  void learn(std::size_t parameter, Reduction op, std::vector<TensorId> inputs) {
    if (const auto target = delta_of(parameter)) {
      op.count = static_cast<int>(graph_.parameters[*target].size());
      add(op, std::move(inputs), {*target});
    }
  }

 private:
  void accumulate(TensorId tensor, TensorId delta) {
    // The new part comes first, so that the sum can become the epilogue of the node that made it.
    deltas_[tensor] = deltas_[tensor] ? add(ops::Add{}, {delta, *deltas_[tensor]}) : delta;
  }

  Graph& graph_;
  const BackwardRequest& request_;
  std::vector<bool> wanted_;
  std::vector<std::optional<TensorId>> deltas_;
  Node node_;
};

/// For a stride. Zeros between the delta's values would do too, but take stride² times the work.
TensorId convolve_phases_backwards(const ops::Convolution& op, Backward& b) {
  const Shape input = b.shape();
  ops::PhaseKernels phases{{}, op.filters, input.channels, op.size.width, op.stride.width};
  const int window = phases.window();
  const ops::Convolution back{
      .filters = phases.stride * phases.stride * input.channels, .size = {window, window}, .padding = window - 1};
  const ParameterId kernel = b.zeros(back.filters, std::size_t{1} * op.filters * window * window);
  phases.count = back.filters * op.filters * window * window;
  b.add(phases, {}, {b.node().parameters[0], kernel});
  const TensorId by_phase = b.add(back, {b.delta()}, {kernel, b.zeros(back.filters)});
  return b.add(ops::Interleave{input, phases.stride, op.padding}, {by_phase});
}

/// A convolution of the output's delta with the same kernel, turned round.
TensorId convolve_backwards(const ops::Convolution& op, Backward& b) {
  const Shape input = b.shape();
  const ParameterId kernel = b.node().parameters[0];
  ops::Convolution back{
      .filters = input.channels, .size = op.size, .dilation = op.dilation, .groups = op.groups, .transposed = true};

  if (op.size == Size{input.width, input.height} && pixels(input) > 1 && op.padding == 0 && op.groups == 1) {
    // A connected layer: one window, so each weight belongs to one element.
    back = {.filters = static_cast<int>(elements(input)), .transposed = true};
    return b.add(ops::Reshape{input}, {b.add(back, {b.delta()}, {kernel, b.zeros(back.filters)})});
  }

  const bool square = op.size.width == op.size.height && op.stride.width == op.stride.height;
  if (square && op.stride.width > 1 && op.stride.width <= op.size.width && op.groups == 1 && op.dilation == 1) {
    return convolve_phases_backwards(op, b);
  }

  const Size reach{(op.size.width - 1) * op.dilation, (op.size.height - 1) * op.dilation};
  TensorId delta = b.delta();
  if (op.stride == Size{1, 1} && reach.width == reach.height && op.padding <= reach.width) {
    back.padding = reach.width - op.padding;
  } else {
    const Shape spread{op.filters, input.height + reach.height, input.width + reach.width};
    delta = b.add(ops::Embed{spread, 0, reach.height - op.padding, reach.width - op.padding, op.stride}, {delta});
  }
  return b.add(back, {delta}, {kernel, b.zeros(back.filters)});
}

void rule(const ops::Convolution& op, Backward& b) {
  b.send(0, [&] { return convolve_backwards(op, b); });
  b.learn(1, ops::DeltaSums{}, {b.delta()});
  // It comes last, since a GPU runs it beside the steps that follow, and those are bound by memory.
  b.learn(0, ops::WeightGradient<ops::Convolution>{{}, op}, {b.delta(), b.node().inputs[0]});
}

void rule(const ops::LocalConvolution& op, Backward& b) {
  b.learn(0, ops::WeightGradient<ops::LocalConvolution>{{}, op}, {b.delta(), b.node().inputs[0]});
  b.learn(1, ops::DeltaSums{.by_element = true}, {b.delta()});
  b.send_gradient(op, std::nullopt, {b.node().parameters[0]});
}

/// With the statistics of the mini-batch, through which the delta also goes.
void rule(const ops::BatchNorm& op, Backward& b) {
  const int channels = b.shape().channels;
  std::vector<ParameterId> parameters = b.node().parameters;
  parameters.push_back(b.zeros(2 * channels));
  std::vector<ParameterId> with_deltas = parameters;
  for (const std::size_t learns : {0, 1})
    with_deltas.push_back(b.delta_of(learns) ? *b.delta_of(learns) : b.zeros(channels));
  b.add(ops::BatchNormSums{{channels}, op.activation}, {b.delta(), b.node().inputs[0]}, with_deltas);
  b.send_gradient(op, b.node().inputs[0], parameters);
}

void rule(const ops::Add& op, Backward& b) {
  for (const int input : {0, 1}) {
    if (op.weighted) {
      b.learn(input, ops::DeltaSums{.weighted = true}, {b.delta(), b.node().inputs[input]});
      b.send_gradient(op, std::nullopt, {b.node().parameters[input]}, input);
    } else if (b.shape(input) == b.output_shape()) {
      b.send(input, [&] { return b.delta(); });
    } else {
      b.send_gradient(op, std::nullopt, {}, input);
    }
  }
}

void rule(const ops::ShortcutFactors& op, Backward& b) {
  if (b.delta_of(0) && b.delta_of(1)) {
    b.add(ops::ShortcutWeightsGradient{{op.columns}, op}, {}, {b.node().parameters[0], *b.delta_of(0), *b.delta_of(1)});
  }
}

void rule(const ops::Multiply& op, Backward& b) {
  const std::vector<TensorId>& inputs = b.node().inputs;
  if (b.shape(0) == b.shape(1)) {
    b.send(0, [&] { return b.add(op, {inputs[1], b.delta()}); });
  } else {
    b.send_gradient(op, inputs[1]);
  }
  b.send(1, [&] { return b.add(op, {inputs[0], b.delta()}); });
}

void rule(const ops::Upsample& op, Backward& b) {
  b.send(0, [&] { return b.add(ops::Downsample{op.stride, op.scale}, {b.delta()}); });
}

void rule(const ops::Downsample& op, Backward& b) {
  // Embedding gives zeros to the rows and columns that filled no block.
  b.send(0, [&] { return b.add(ops::Embed{b.shape()}, {b.add(ops::Upsample{op.stride, op.scale}, {b.delta()})}); });
}

void rule(const ops::Reorg& op, Backward& b) {
  if (op.yolov2_order && !op.reverse) return b.send_gradient(op, std::nullopt);
  b.send(0, [&] { return b.add(ops::Reorg{op.stride, !op.reverse}, {b.delta()}); });
}

void rule(const ops::Crop& op, Backward& b) {
  const Shape input = b.shape();
  const ops::Embed back{input,
                        0,
                        (input.height - op.size.height) / 2,
                        (input.width - op.size.width) / 2,
                        {1, 1},
                        op.to_signed ? 2.F : 1.F};
  b.send(0, [&] { return b.add(back, {b.delta()}); });
}

void rule(const ops::Softmax& op, Backward& b) {
  b.send_gradient(op, b.node().output, b.node().parameters);
}

void rule(const ops::GlobalAverage& op, Backward& b) {
  b.send_gradient(op, std::nullopt);
}

void rule(const ops::Constant& /*op*/, Backward& b) {
  b.learn(0, ops::DeltaSums{.by_element = true}, {b.delta()});
}

void rule(const ops::Dropout& op, Backward& b) {
  b.send(0, [&] { return b.add(op, {b.delta()}, b.node().parameters); });
}

void rule(const ops::Copy& /*op*/, Backward& b) {
  b.send(0, [&] { return b.delta(); });
}

void rule(const ops::Concat& /*op*/, Backward& b) {
  for (int input = 0, first = 0; input < std::ssize(b.node().inputs); first += b.shape(input++).channels) {
    b.send(input, [&] { return b.add(ops::Slice{first, b.shape(input).channels}, {b.delta()}); });
  }
}

void rule(const ops::Slice& op, Backward& b) {
  b.send(0, [&] { return b.add(ops::Embed{b.shape(), op.first}, {b.delta()}); });
}

template <class Op>
void rule(const Op& op, Backward& b) {
  if constexpr (OneOf<Op, ops::Activate, ops::NormalizeChannels, ops::Pool, ops::ChannelMax>) {
    b.send_gradient(op, b.node().inputs[0]);
  } else if constexpr (!std::is_same_v<Op, ops::BatchStatistics>) {
    fail<ShapeError>("layer {} cannot be trained through: a {} has no gradient", b.node().layer, operation_name(op));
  }
}

void Backward::run(std::size_t forward_nodes) {
  const std::vector<Node> forward(graph_.nodes.begin(),
                                  graph_.nodes.begin() + static_cast<std::ptrdiff_t>(forward_nodes));
  for (const Node& node : forward) {
    wanted_[node.output] =
        request_.passes(node) &&
        (std::ranges::any_of(node.inputs, [&](TensorId id) -> bool { return wanted_[id]; }) ||
         std::ranges::any_of(node.parameters, [&](ParameterId id) { return request_.deltas.contains(id); }));
  }
  node_ = graph_.nodes.back();
  for (const auto& [tensor, delta] : request_.seeds) accumulate(tensor, delta);
  for (std::size_t i = forward.size(); i-- > 0;) {
    node_ = forward[i];
    // A node that writes parameters gets its delta through them.
    if (wanted_[node_.output] && (deltas_[node_.output] || writes_parameters(node_.op))) {
      std::visit([this](const auto& op) { rule(op, *this); }, node_.op);
    }
  }
}

}  // namespace

void append_gradients(Graph& graph, std::size_t forward_nodes, const BackwardRequest& request) {
  Backward(graph, request).run(forward_nodes);
}

}  // namespace nightglass
