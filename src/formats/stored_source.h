#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace nightglass {

/// Gives a parameter its values through `read(first, out)`, which counts them in the order of the weights file.
template <class Read>
void set_stored_source(Parameter& parameter, bool transposed, Read read) {
  parameter.source = [rows = parameter.rows, columns = parameter.columns, transposed, read = std::move(read)](
                         const Graph&, std::size_t first_row, std::span<float> out) {
    if (!transposed) return read(first_row * columns, out);
    std::vector<float> part(out.size() / columns);
    for (std::size_t column = 0; column < columns; ++column) {
      read(column * rows + first_row, std::span(part));
      for (std::size_t row = 0; row < part.size(); ++row) out[row * columns + column] = part[row];
    }
  };
}

}  // namespace nightglass
