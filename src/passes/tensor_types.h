#pragma once

#include <vector>

#include "base/function_ref.h"
#include "graph/graph.h"

// Which tensors are stored in 8 or 16 bits.
namespace nightglass::passes {

/// For each tensor, the first of its group. Concatenation, slicing, max pooling and upsampling only move values about,
/// so what they join is one group, with one type and one scale.
std::vector<TensorId> tensor_groups(const Graph& graph);

struct TensorType {
  ElementType element = ElementType::float32;
  ops::Quantization quantization{};

  bool operator==(const TensorType&) const = default;
};

/// The type in which a convolution with this input multiplies.
using OperandType = FunctionRef<ElementType(const ops::Convolution&, const Shape& input)>;

/// By TensorId. A group is stored as its readers want it, if they agree, and only convolutions of that type write or
/// read it. Other tensors are floats, which a convolution rounds as it reads them.
std::vector<TensorType> tensor_types(const Graph& graph, OperandType operand_type);

}  // namespace nightglass::passes
