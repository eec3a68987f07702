#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "console.h"

namespace nightglass::cli {

/// Columns as wide as their widest cell.
class Table {
 public:
  /// `alignment` has a '<' or a '>' for each column.
  explicit Table(std::string_view alignment) : alignment_(alignment), widths_(alignment.size()) {}

  void add(std::vector<std::string> cells) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      cells[i] = printable(cells[i]);
      widths_[i] = std::max(widths_[i], width_of(cells[i]));
    }
    rows_.push_back(std::move(cells));
  }

  std::string text(std::string_view indent = "") const {
    std::string result;
    for (const std::vector<std::string>& cells : rows_) {
      result += indent;
      for (std::size_t i = 0; i < cells.size(); ++i) {
        const std::string padding(widths_[i] - width_of(cells[i]), ' ');
        result += (alignment_[i] == '<' ? cells[i] + padding : padding + cells[i]) + "  ";
      }
      result.erase(result.find_last_not_of(' ') + 1);
      result += '\n';
    }
    return result;
  }

 private:
  /// In a terminal's columns. fmt knows which characters take two, and shows that in how it pads them.
  static std::size_t width_of(const std::string& text) {
    const std::size_t ample = 2 * text.size();
    return ample - (fmt::formatted_size("{:<{}}", text, ample) - text.size());
  }

  std::string_view alignment_;
  std::vector<std::size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace nightglass::cli
