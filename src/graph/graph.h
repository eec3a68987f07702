#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "nightglass/error.h"
#include "ops/layout.h"
#include "ops/operations.h"
#include "ops/training.h"

namespace nightglass {

using TensorId = std::size_t;
using ParameterId = std::size_t;

using Operation = std::variant<
    ops::Convolution, ops::LocalConvolution, ops::BatchNorm, ops::Activate, ops::NormalizeChannels, ops::Sign,
    ops::Pool, ops::GlobalAverage, ops::ChannelMax, ops::Add, ops::Multiply, ops::Upsample, ops::Downsample, ops::Reorg,
    ops::Crop, ops::Softmax, ops::Constant, ops::Head, ops::Copy, ops::Concat, ops::Slice,
    // For training
    ops::Dropout, ops::Embed, ops::Interleave, ops::Reshape, ops::Gradient<ops::Activate>,
    ops::Gradient<ops::BatchNorm>, ops::Gradient<ops::NormalizeChannels>, ops::Gradient<ops::Pool>,
    ops::Gradient<ops::ChannelMax>, ops::Gradient<ops::LocalConvolution>, ops::Gradient<ops::GlobalAverage>,
    ops::Gradient<ops::Add>, ops::Gradient<ops::Multiply>, ops::Gradient<ops::Reorg>, ops::Gradient<ops::Softmax>,
    ops::BatchStatistics, ops::BatchNormSums, ops::WeightGradient<ops::Convolution>,
    ops::WeightGradient<ops::LocalConvolution>, ops::PhaseKernels, ops::DeltaSums, ops::ShortcutFactors,
    ops::ShortcutWeightsGradient, ops::Update, ops::YoloLoss, ops::RegionLoss, ops::ClassLoss>;

enum class Use : std::uint8_t { inference, training };

struct Graph;

/// A matrix of constants. A graph holds a way to get them and not the values, so that it can be planned with no
/// weights at all, and loaded a few rows at a time straight into the form that the kernels want.
struct Parameter {
  /// Fills `out` with whole rows from `first_row` on. It may read other parameters, and runs on any thread.
  using Source = std::function<void(const Graph&, std::size_t first_row, std::span<float> out)>;

  std::size_t rows = 1;
  std::size_t columns = 1;
  Source source{};

  std::size_t size() const { return rows * columns; }
};

/// One row of known values.
Parameter constant_parameter(std::vector<float> values);
Parameter filled_parameter(std::size_t rows, std::size_t columns, float value);

struct Node {
  Operation op;
  std::vector<TensorId> inputs{};
  std::vector<ParameterId> parameters{};
  TensorId output = 0;
  int layer = 0;  ///< The number by which users know it.
};

/// Inputs that an operation cannot take. The message says why; whoever built the graph knows where.
class ShapeError : public InputError {
 public:
  using InputError::InputError;
};

/// A network as operations on one image's tensors. It knows no device and no file format.
struct Graph {
  static constexpr TensorId kInput = 0;

  std::vector<Shape> shapes;  ///< By TensorId.
  std::vector<Parameter> parameters;
  std::vector<Node> nodes;  ///< Each after those that it reads.
  std::vector<TensorId> outputs;

  /// Throws ShapeError.
  explicit Graph(Shape input);

  /// Appends a node and returns its output. Throws ShapeError.
  TensorId add(const Operation& op, std::vector<TensorId> inputs, std::vector<ParameterId> parameter_ids, int layer);
  TensorId add_tensor(Shape shape);
  /// Throws ShapeError if it is too large.
  ParameterId add_parameter(Parameter parameter);

  void read(ParameterId id, std::size_t first_row, std::span<float> out) const;
  std::vector<float> read(ParameterId id) const;
};

/// Throws ShapeError.
Shape output_shape(const Operation& op, std::span<const Shape> inputs);

/// Whether it is an ops::Reduction. Its node's output is then a single value that nothing writes or reads.
bool writes_parameters(const Operation& op);

/// "convolution", "pool", ...
std::string operation_name(const Operation& op);

/// "3x416x416"
std::string describe(const Shape& shape);

}  // namespace nightglass
