#include "backend/generic_kernel.h"

#include <algorithm>

namespace nightglass {

GenericKernel::GenericKernel(const Graph& graph, const Step& step) : node_(step.node), offsets_{0} {
  if (step.trainable) return;
  for (const ParameterId id : node_.parameters) {
    offsets_.push_back(offsets_.back() + graph.parameters[id].size() * sizeof(float));
  }
}

void GenericKernel::load(const Graph& graph, Address weights) const {
  for (std::size_t i = 0; i < node_.parameters.size(); ++i) {
    const std::size_t row_bytes = graph.parameters[node_.parameters[i]].columns * sizeof(float);
    read_in_pieces(graph, node_.parameters[i], 1, [&](std::size_t first_row, std::span<const float> values) {
      weights.buffer->write(weights.offset + offsets_[i] + first_row * row_bytes, std::as_bytes(values));
    });
  }
}

void read_in_pieces(const Graph& graph, ParameterId id, std::size_t row_multiple,
                    FunctionRef<void(std::size_t, std::span<const float>)> take) {
  constexpr std::size_t kPieceValues = 1 << 18;
  const Parameter& parameter = graph.parameters[id];
  if (parameter.size() == 0) return;
  const std::size_t rows = std::min(parameter.rows, round_up(ceil_div(kPieceValues, parameter.columns), row_multiple));
  std::vector<float> piece(rows * parameter.columns);
  for (std::size_t first = 0; first < parameter.rows; first += rows) {
    const std::span values(piece.data(), std::min(rows, parameter.rows - first) * parameter.columns);
    graph.read(id, first, values);
    take(first, values);
  }
}

}  // namespace nightglass
