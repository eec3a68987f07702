#include "graph/graph.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/limits.h"

namespace nightglass {

Parameter constant_parameter(std::vector<float> values) {
  const std::size_t columns = values.size();
  return {1, columns, [values = std::move(values)](const Graph&, std::size_t, std::span<float> out) {
            std::ranges::copy(values, out.begin());
          }};
}

Parameter filled_parameter(std::size_t rows, std::size_t columns, float value) {
  return {rows, columns, [value](const Graph&, std::size_t, std::span<float> out) { std::ranges::fill(out, value); }};
}

Graph::Graph(Shape input) {
  add_tensor(output_shape(ops::Constant{input}, {}));
}

TensorId Graph::add(const Operation& op, std::vector<TensorId> inputs, std::vector<ParameterId> parameter_ids,
                    int layer) {
  std::vector<Shape> input_shapes(inputs.size());
  std::ranges::transform(inputs, input_shapes.begin(), [this](TensorId id) { return shapes.at(id); });
  const TensorId output = add_tensor(output_shape(op, input_shapes));
  nodes.push_back({op, std::move(inputs), std::move(parameter_ids), output, layer});
  return output;
}

TensorId Graph::add_tensor(Shape shape) {
  shapes.push_back(shape);
  return shapes.size() - 1;
}

ParameterId Graph::add_parameter(Parameter parameter) {
  if (static_cast<double>(parameter.rows) * static_cast<double>(parameter.columns) > limits::kParameterElements) {
    fail<ShapeError>("it needs {} x {} weights, and the limit for one layer is {}", parameter.rows, parameter.columns,
                     limits::kParameterElements);
  }
  parameters.push_back(std::move(parameter));
  return parameters.size() - 1;
}

void Graph::read(ParameterId id, std::size_t first_row, std::span<float> out) const {
  if (!out.empty()) parameters[id].source(*this, first_row, out);
}

std::vector<float> Graph::read(ParameterId id) const {
  std::vector<float> values(parameters[id].size());
  read(id, 0, values);
  return values;
}

bool writes_parameters(const Operation& op) {
  return std::visit([]<class Op>(const Op&) { return std::is_base_of_v<ops::Reduction, Op>; }, op);
}

std::string operation_name(const Operation& op) {
  // clang-format off
  static constexpr std::array kNames{
      "convolution", "local convolution", "batch norm", "activation", "normalize channels", "sign", "pool",
      "global average", "channel max", "add", "multiply", "upsample", "downsample", "reorg", "crop", "softmax",
      "constant", "head", "copy", "concat", "slice",
      "dropout", "embed", "interleave", "reshape", "activation gradient", "batch norm gradient",
      "normalize channels gradient", "pool gradient", "channel max gradient", "local convolution gradient",
      "global average gradient", "add gradient", "multiply gradient", "reorg gradient", "softmax gradient",
      "batch statistics", "batch norm sums", "weight gradient", "local weight gradient", "phase kernels", "delta sums",
      "shortcut factors", "shortcut weights gradient", "update", "yolo loss", "region loss", "class loss"};
  // clang-format on
  static_assert(kNames.size() == std::variant_size_v<Operation>);
  return kNames[op.index()];
}

std::string describe(const Shape& shape) {
  return fmt::format("{}x{}x{}", shape.channels, shape.height, shape.width);
}

}  // namespace nightglass
