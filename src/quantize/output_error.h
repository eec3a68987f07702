#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "ops/box.h"

namespace nightglass::calibration {

/// Sums of squares, which add up over pictures.
struct SquaredError {
  double error = 0;
  double signal = 0;

  /// The root of their ratio.
  double relative() const;
};

/// What the float network made of one picture, to hold other versions against.
///
/// Of a detector it keeps the likeliest boxes. Most of a head is background, which may change a lot and cost nothing.
class Reference {
 public:
  using Outputs = std::span<const std::vector<float>>;

  /// The graph's outputs are isolated.
  Reference(const Graph& graph, Outputs outputs);

  /// The error is that of the scores, plus each box's best score times half the overlap that it loses.
  void compare(Outputs outputs, SquaredError& sums) const;
  float best_score() const;

 private:
  struct Head {
    ops::Head op;
    std::vector<float> table;
    Layout layout;
  };

  struct Slot {
    std::size_t head = 0;
    int index = 0;
    float objectness = 0;
    CenterBox box{};
    std::vector<float> scores{};
  };

  /// Without the box and the scores unless `whole`.
  Slot read_slot(Outputs outputs, std::size_t head, int index, bool whole) const;

  std::vector<Head> heads_;
  std::vector<Slot> slots_;
  std::vector<float> plain_;  // the output, if there is no head
};

}  // namespace nightglass::calibration
