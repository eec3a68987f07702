#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace nightglass {

/// The Hungarian method on a sparse matrix: pairs rows with columns for the largest total gain, where either may stay
/// alone. Its time follows the size of the conflicts, and it keeps its memory from one use to the next.
class SparseAssignment {
 public:
  static constexpr int kNone = -1;

  struct Edge {
    int column = 0;
    float gain = 0;  ///< Above 0.
  };

  void reset(int columns);
  /// Adds the next row, and finds the best assignment for the rows so far.
  void add_row(std::span<const Edge> edges);
  int row_of(int column) const { return columns_[column].row; }

 private:
  struct Column {
    int row = kNone;
    float gain = 0;  // of that pair
    float price = 0;
    // Of the search: the gain that is lost by freeing this column, and the row that would take it
    bool is_reached = false;
    bool is_settled = false;
    float loss = 0;
    int taker = kNone;
    float takers_gain = 0;
  };

  struct Row {
    std::size_t first_edge = 0;
    std::size_t edge_count = 0;
    int column = kNone;
  };

  void reach_from(int row, float loss);

  std::vector<Column> columns_;
  std::vector<Row> rows_;
  std::vector<Edge> edges_;
  std::vector<int> reached_;
};

}  // namespace nightglass
