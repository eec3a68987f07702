#include "tracking/assignment.h"

#include <utility>

namespace nightglass {

void SparseAssignment::reset(int columns) {
  columns_.assign(columns, {});
  rows_.clear();
  edges_.clear();
}

/// `loss` is what leaving `row` without a column would cost.
void SparseAssignment::reach_from(int row, float loss) {
  for (const auto& [index, gain] : std::span(edges_).subspan(rows_[row].first_edge, rows_[row].edge_count)) {
    Column& column = columns_[index];
    const float through = loss - gain + column.price;
    if (column.is_settled || (column.is_reached && through >= column.loss)) continue;
    if (!std::exchange(column.is_reached, true)) reached_.push_back(index);
    column.loss = through;
    column.taker = row;
    column.takers_gain = gain;
  }
}

// Dijkstra's search for the cheapest augmenting path, which ends at a free column or with a row that goes without.
void SparseAssignment::add_row(std::span<const Edge> edges) {
  int dropped_row = static_cast<int>(rows_.size());
  rows_.push_back({edges_.size(), edges.size()});
  edges_.insert(edges_.end(), edges.begin(), edges.end());
  reached_.clear();
  reach_from(dropped_row, 0);

  float least_loss = 0;
  int end = kNone;
  while (end == kNone) {
    int nearest = kNone;
    for (const int index : reached_) {
      const float bound = nearest == kNone ? least_loss : columns_[nearest].loss;
      if (!columns_[index].is_settled && columns_[index].loss < bound) nearest = index;
    }
    if (nearest == kNone) break;
    Column& column = columns_[nearest];
    column.is_settled = true;
    if (column.row == kNone) {
      end = nearest;
      least_loss = column.loss;
      continue;
    }
    const float without = column.loss + column.gain - column.price;
    if (without < least_loss) {
      least_loss = without;
      dropped_row = column.row;
    }
    reach_from(column.row, without);
  }

  for (const int index : reached_) {
    Column& column = columns_[index];
    if (column.is_settled) column.price += least_loss - column.loss;
    column.is_reached = column.is_settled = false;
  }
  if (end == kNone) end = std::exchange(rows_[dropped_row].column, kNone);
  while (end != kNone) {
    Column& column = columns_[end];
    column.row = column.taker;
    column.gain = column.takers_gain;
    end = std::exchange(rows_[column.row].column, end);
  }
}

}  // namespace nightglass
