#pragma once

#include <cmath>

#include "base/numeric.h"

namespace nightglass::ops {

/// A class hierarchy as a table of floats, the one kind of parameter that graphs have. Each node has three: its parent
/// (-1 for a root), the first node of its sibling group, and the size of that group.
struct TreeTable {
  static constexpr int kColumns = 3;
  const float* table = nullptr;

  NG_PORTABLE int parent(int node) const { return entry(node, 0); }
  NG_PORTABLE int group_start(int node) const { return entry(node, 1); }
  NG_PORTABLE int group_size(int node) const { return entry(node, 2); }

 private:
  NG_PORTABLE int entry(int node, int column) const {
    const int at = node * kColumns + column;
    return static_cast<int>(table[at]);
  }
};

/// Softmax, one element at a time. It remembers the last run's sum, so that going through a run takes linear time.
class SoftmaxMemo {
 public:
  /// Element `i` of the softmax of `value(first)` ... `value(first + count - 1)`. `run` must differ between runs.
  template <class Value>
  NG_PORTABLE float operator()(std::int64_t run, const Value& value, int first, int count, int i) {
    if (run != run_) {
      run_ = run;
      largest_ = value(first);
      for (int k = first + 1; k < first + count; ++k) largest_ = greater(largest_, value(k));
      sum_ = 0;
      for (int k = first; k < first + count; ++k) sum_ += expf(value(k) - largest_);
    }
    return expf(value(i) - largest_) / sum_;
  }

  // Of the last run.
  NG_PORTABLE float largest() const { return largest_; }
  NG_PORTABLE float sum() const { return sum_; }

 private:
  std::int64_t run_ = -1;
  float largest_ = 0;
  float sum_ = 1;
};

/// The product of the probabilities on the path from `node` to its root, or 0 as soon as it is `floor` or less.
template <class Probability>
NG_PORTABLE float absolute_probability(const TreeTable& tree, int node, const Probability& given_parent, float floor) {
  float product = 1;
  for (; node >= 0; node = tree.parent(node)) {
    product *= given_parent(node);
    if (product <= floor) return 0;
  }
  return product;
}

}  // namespace nightglass::ops
