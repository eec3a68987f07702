#include "onnx/builder.h"

#include <fmt/core.h>

namespace nightglass::onnx {
namespace {

/// The version of the file's structure that came with kOpset.
constexpr int kIrVersion = 7;

// The numbers of the fields in onnx.proto.
// clang-format off
struct ModelField { enum { ir_version = 1, producer = 2, producer_version = 3, graph = 7, opset = 8, metadata = 14 }; };
struct OpsetField { enum { domain = 1, version = 2 }; };
struct EntryField { enum { key = 1, value = 2 }; };
struct GraphField { enum { node = 1, name = 2, initializer = 5, input = 11, output = 12 }; };
struct NodeField { enum { input = 1, output = 2, name = 3, op = 4, attribute = 5 }; };
struct AttributeField { enum { name = 1, real = 2, integer = 3, text = 4, graph = 6, integers = 8, type = 20 }; };
struct AttributeType { enum { real = 1, integer = 2, text = 3, graph = 5, integers = 7 }; };
struct TensorField { enum { extent = 1, type = 2, name = 8, bytes = 9 }; };
struct PortField { enum { name = 1, type = 2 }; };
struct TypeField { enum { tensor = 1 }; };
struct TensorTypeField { enum { element = 1, shape = 2 }; };
struct ShapeField { enum { axis = 1 }; };
struct AxisField { enum { extent = 1, symbol = 2 }; };
// clang-format on

Message& start_attribute(Message& attribute, const std::string& name, int type) {
  return attribute.bytes(AttributeField::name, name).integer(AttributeField::type, type);
}

void add_attribute(Message& node, const Attribute& attribute) {
  const auto& [name, value] = attribute;
  Message message;
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    start_attribute(message, name, AttributeType::integer).integer(AttributeField::integer, *integer);
  } else if (const auto* real = std::get_if<float>(&value)) {
    start_attribute(message, name, AttributeType::real).real(AttributeField::real, *real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    start_attribute(message, name, AttributeType::text).bytes(AttributeField::text, *text);
  } else {
    start_attribute(message, name, AttributeType::integers);
    for (const std::int64_t item : std::get<Integers>(value)) message.integer(AttributeField::integers, item);
  }
  node.nest(NodeField::attribute, message);
}

}  // namespace

Value Value::apply(const std::string& op, const std::vector<Value>& more_inputs,
                   const std::vector<Attribute>& attributes) const {
  std::vector<Value> inputs{*this};
  inputs.insert(inputs.end(), more_inputs.begin(), more_inputs.end());
  return graph->node(op, inputs, attributes);
}

Value Value::reshape(Integers shape) const {
  shape.insert(shape.begin(), 0);  // which keeps that axis as it is
  return apply("Reshape", {graph->integers(shape)});
}

Value Value::transpose(const Integers& order) const {
  return apply("Transpose", {}, {{"perm", order}});
}

Value Value::slice(int axis, std::int64_t first, std::int64_t end, std::int64_t step) const {
  return apply("Slice",
               {graph->integers({first}), graph->integers({end}), graph->integers({axis}), graph->integers({step})});
}

Value Value::gather(int axis, const Integers& indices) const {
  return apply("Gather", {graph->integers(indices)}, {{"axis", axis}});
}

Value Value::pad(Integers before, const Integers& after) const {
  before.insert(before.end(), after.begin(), after.end());
  return apply("Pad", {graph->integers(before)});
}

Value Value::cast(Type type) const {
  return apply("Cast", {}, {{"to", static_cast<int>(type)}});
}

Value Value::clip(float low, float high) const {
  return apply("Clip", {graph->scalar(low), graph->scalar(high)});
}

Value Value::max_along(int axis) const {
  return apply("ReduceMax", {}, {{"axes", Integers{axis}}});
}

Value Value::sum_along(int axis) const {
  return apply("ReduceSum", {graph->integers({axis})});
}

// clang-format off
Value operator+(const Value& a, const Value& b) { return a.apply("Add", {b}); }
Value operator-(const Value& a, const Value& b) { return a.apply("Sub", {b}); }
Value operator*(const Value& a, const Value& b) { return a.apply("Mul", {b}); }
Value operator/(const Value& a, const Value& b) { return a.apply("Div", {b}); }
Value operator>(const Value& a, const Value& b) { return a.apply("Greater", {b}); }
Value operator&(const Value& a, const Value& b) { return a.apply("And", {b}); }
Value operator+(const Value& a, float b) { return b == 0 ? a : a + a.graph->scalar(b); }
Value operator-(const Value& a, float b) { return a + -b; }
Value operator*(const Value& a, float b) { return b == 1 ? a : a * a.graph->scalar(b); }
Value operator>(const Value& a, float b) { return a > a.graph->scalar(b); }
// clang-format on

Value concat(int axis, const std::vector<Value>& parts) {
  return parts.size() == 1 ? parts[0] : parts[0].graph->node("Concat", parts, {{"axis", axis}});
}

Value only_where(const Value& condition, const Value& value) {
  return condition.apply("Where", {value, condition.graph->scalar(0)});
}

Value Builder::input(const Port& port) {
  declare(GraphField::input, inputs_.emplace_back(port));
  return {this, port.name};
}

void Builder::output(const Port& port, const Value& value) {
  Message rename;
  rename.bytes(NodeField::input, value.name).bytes(NodeField::output, port.name);
  graph_.nest(GraphField::node, rename.bytes(NodeField::name, port.name).bytes(NodeField::op, "Identity"));
  declare(GraphField::output, outputs_.emplace_back(port));
}

Value Builder::floats(std::span<const float> values, const Integers& shape) {
  return constant(Type::float32, raw_bytes(values), shape);
}

Value Builder::integers(const Integers& values, const Integers& shape) {
  return constant(Type::int64, raw_bytes<std::int64_t>(values), shape);
}

Value Builder::node(const std::string& op, const std::vector<Value>& inputs, const std::vector<Attribute>& attributes) {
  Message node;
  for (const Attribute& attribute : attributes) add_attribute(node, attribute);
  return add_node(op, inputs, 1, node)[0];
}

std::pair<Value, Value> Builder::top(const Value& values, std::int64_t count) {
  Message node;
  const std::vector<Value> outputs = add_node("TopK", {values, integers({count})}, 2, node);
  return {outputs[0], outputs[1]};
}

std::vector<Value> Builder::loop(std::int64_t rounds, const Value& go, std::vector<Value> state, Builder& body) {
  Message attribute;
  start_attribute(attribute, "body", AttributeType::graph)
      .nest(AttributeField::graph, body.graph_.bytes(GraphField::name, body.scope_));
  Message node;
  const std::size_t outputs = state.size();
  state.insert(state.begin(), {integers({rounds}, {}), go});
  return add_node("Loop", state, outputs, node.nest(NodeField::attribute, attribute));
}

Message Builder::model(const std::string& name, const std::string& producer_version, const Metadata& metadata) {
  Message model;
  model.integer(ModelField::ir_version, kIrVersion)
      .bytes(ModelField::producer, "nightglass")
      .bytes(ModelField::producer_version, producer_version)
      .nest(ModelField::opset, Message().bytes(OpsetField::domain, "").integer(OpsetField::version, kOpset));
  for (const auto& [key, value] : metadata) {
    model.nest(ModelField::metadata, Message().bytes(EntryField::key, key).bytes(EntryField::value, value));
  }
  model.nest(ModelField::graph, graph_.bytes(GraphField::name, name));
  return model;
}

std::vector<Value> Builder::add_node(const std::string& op, const std::vector<Value>& inputs, std::size_t outputs,
                                     Message& node) {
  std::vector<Value> results;
  for (const Value& input : inputs) node.bytes(NodeField::input, input.name);
  while (results.size() < outputs) {
    results.push_back({this, fresh_name(op)});
    node.bytes(NodeField::output, results.back().name);
  }
  graph_.nest(GraphField::node, node.bytes(NodeField::name, results[0].name).bytes(NodeField::op, op));
  return results;
}

Value Builder::constant(Type type, std::string bytes, const Integers& shape) {
  Value result{this, fresh_name("constant")};
  Message tensor;
  for (const std::int64_t extent : shape) tensor.integer(TensorField::extent, extent);
  tensor.integer(TensorField::type, static_cast<int>(type)).bytes(TensorField::name, result.name);
  graph_.nest(GraphField::initializer, tensor.bytes(TensorField::bytes, std::move(bytes)));
  return result;
}

void Builder::declare(int field, const Port& port) {
  Message shape;
  for (const std::int64_t extent : port.shape) {
    Message axis;
    shape.nest(ShapeField::axis,
               extent == kAnyBatch ? axis.bytes(AxisField::symbol, "batch") : axis.integer(AxisField::extent, extent));
  }
  Message tensor;
  tensor.integer(TensorTypeField::element, static_cast<int>(port.type)).nest(TensorTypeField::shape, shape);
  Message declaration;
  declaration.bytes(PortField::name, port.name).nest(PortField::type, Message().nest(TypeField::tensor, tensor));
  graph_.nest(field, declaration);
}

std::string Builder::fresh_name(const std::string& kind) {
  return fmt::format("{}/{}_{}", scope_, kind, serial_++);
}

}  // namespace nightglass::onnx
