#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "onnx/protobuf.h"

// Writes ONNX graphs. It knows the file's structure, and nothing of networks.
namespace nightglass::onnx {

/// The first in which Softmax works along one axis. Nothing later is needed, and old engines read it.
inline constexpr int kOpset = 13;

/// ONNX's own numbers.
enum class Type : std::uint8_t { float32 = 1, uint8 = 2, int8 = 3, int32 = 6, int64 = 7, boolean = 9 };

using Integers = std::vector<std::int64_t>;
using Metadata = std::vector<std::pair<std::string, std::string>>;

/// In the shape of an input or an output: any number of images.
inline constexpr std::int64_t kAnyBatch = -1;

/// An input or an output of a graph.
struct Port {
  std::string name;
  Integers shape;
  Type type = Type::float32;
};

struct Attribute {
  std::string name;
  std::variant<std::int64_t, float, std::string, Integers> value;
};

class Builder;

/// A tensor in a graph, to which arithmetic on it adds nodes. Its first axis is the batch, unless it is constant.
struct Value {
  Builder* graph = nullptr;
  std::string name{};  ///< Empty for an input that is left out.

  /// The operator with this as its first input.
  Value apply(const std::string& op, const std::vector<Value>& more_inputs = {},
              const std::vector<Attribute>& attributes = {}) const;

  /// `shape` is that of one image.
  Value reshape(Integers shape) const;
  Value transpose(const Integers& order) const;
  Value slice(int axis, std::int64_t first, std::int64_t end, std::int64_t step = 1) const;
  Value gather(int axis, const Integers& indices) const;
  /// With zeros.
  Value pad(Integers before, const Integers& after) const;
  Value cast(Type type) const;
  Value clip(float low, float high) const;
  /// These two keep the axis, with a length of 1.
  Value max_along(int axis) const;
  Value sum_along(int axis) const;
};

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
// Adding 0 and multiplying by 1 make no node.
Value operator+(const Value& a, float b);
Value operator-(const Value& a, float b);
Value operator*(const Value& a, float b);
Value operator>(const Value& a, float b);

Value concat(int axis, const std::vector<Value>& parts);
/// `value` where `condition` holds and 0 elsewhere, even in place of a NaN.
Value only_where(const Value& condition, const Value& value);

class Builder {
 public:
  /// The names that it makes up start with `scope`. Those of a loop's body must differ from the ones outside.
  explicit Builder(std::string scope) : scope_(std::move(scope)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Engines show a node's name in their errors and profiles.
  void enter(std::string scope) { scope_ = std::move(scope); }

  Value input(const Port& port);
  void output(const Port& port, const Value& value);
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  Value floats(std::span<const float> values, const Integers& shape);
  Value scalar(float value) { return floats({&value, 1}, {}); }
  /// `type` is uint8 or int8.
  Value bytes(Type type, std::string values, const Integers& shape) { return constant(type, std::move(values), shape); }
  Value integers(const Integers& values, const Integers& shape);
  Value integers(const Integers& values) { return integers(values, {std::ssize(values)}); }

  Value node(const std::string& op, const std::vector<Value>& inputs, const std::vector<Attribute>& attributes = {});
  /// The `count` greatest along the last axis, and their indices. Of equal ones, the earlier comes first.
  std::pair<Value, Value> top(const Value& values, std::int64_t count);
  /// Runs `body` up to `rounds` times while `go` holds, and returns the last state. The body takes the round's number,
  /// `go` and the state, and gives the next `go` and state. It is used up.
  std::vector<Value> loop(std::int64_t rounds, const Value& go, std::vector<Value> state, Builder& body);
  /// A tensor of the graph round this one.
  Value borrow(const Value& outer) { return {this, outer.name}; }

  /// The whole file. The builder is used up.
  Message model(const std::string& name, const std::string& producer_version, const Metadata& metadata);

 private:
  std::vector<Value> add_node(const std::string& op, const std::vector<Value>& inputs, std::size_t outputs,
                              Message& node);
  Value constant(Type type, std::string bytes, const Integers& shape);
  void declare(int field, const Port& port);
  std::string fresh_name(const std::string& kind);

  std::string scope_;
  int serial_ = 0;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  Message graph_;
};

}  // namespace nightglass::onnx
