#include "backend/cpu/panels.h"

#include <algorithm>

namespace nightglass::cpu {

Panels::Panels(const Machine& machine, int filters, Stride depth)
    : lanes_(machine.lanes()),
      panel_vectors_(machine.routines.panel_vectors),
      blocks_(ceil_div(filters, lanes_)),
      depth_(depth) {}

void Panels::for_each_filter(const Graph& graph, const Node& node, Address stored,
                             FunctionRef<void(int, const float*, float*, Stride)> place) const {
  const Parameter& kernel = graph.parameters[node.parameters[0]];
  std::fill_n(stored.as<float>(), blocks_ * lanes_, 0.F);
  graph.read(node.parameters[1], 0, {stored.as<float>(), kernel.rows});

  const int panel_filters = panel_vectors_ * lanes_;
  read_in_pieces(graph, node.parameters[0], 1, [&](std::size_t first_row, std::span<const float> rows) {
    for (int filter = static_cast<int>(first_row); !rows.empty(); ++filter, rows = rows.subspan(kernel.columns)) {
      const int panel = filter / panel_filters;
      const Stride width = vectors(panel) * lanes_;
      if (filter % panel_filters == 0) std::fill_n(weights(stored, panel), depth_ * width, 0.F);
      place(filter, rows.data(), weights(stored, panel) + filter % panel_filters, width);
    }
  });
}

}  // namespace nightglass::cpu
