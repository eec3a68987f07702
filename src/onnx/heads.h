#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "onnx/builder.h"
#include "ops/operations.h"
#include "ops/softmax.h"

// ops/head.h in ONNX's operators, for all slots at once.
namespace nightglass::onnx {

/// A detection layer with its input or its output.
struct Head {
  ops::Head op;
  std::vector<float> table;
  Shape shape;
  Value tensor;

  const float* tree() const { return table.data() + 2L * op.anchors; }
};

/// What a head found, in the order of decoding. Each is batch x slots x something.
struct Slots {
  std::int64_t count = 0;
  Value centres;  ///< x and y, in fractions of the input.
  Value sizes;    ///< Width and height.
  Value objectness;
  Value scores;  ///< One for each class.
};

/// The softmax of each group of siblings. `logits` are batch x rows x nodes.
Value tree_softmax(const Value& logits, std::int64_t rows, const float* tree, int nodes);

/// From a head's input to its output. The elements are in order, but not in shape.
Value activate_head(const Head& head);

/// From a head's output. With `letterboxed_from`, the images' widths and heights as batch x 2, the boxes are in
/// fractions of those images.
Slots decode_head(const Head& head, const std::optional<Value>& letterboxed_from);

/// Left, top, width and height.
Value to_boxes(const Value& centres, const Value& sizes);

}  // namespace nightglass::onnx
