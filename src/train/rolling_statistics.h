#pragma once

#include <vector>

#include "distributed/ranks.h"
#include "runtime/execution_plan.h"

namespace nightglass {

/// The mini-batches of an iteration that one rank takes. They follow those of the ranks before it.
struct MiniBatchRange {
  int first = 0;
  int count = 1;
  int all = 1;

  static MiniBatchRange of(int rank, int ranks, int subdivisions) {
    const int begin = rank * subdivisions / ranks;
    return {begin, (rank + 1) * subdivisions / ranks - begin, subdivisions};
  }
};

/// Gives batch norm's rolling statistics the values that one rank would reach by taking all mini-batches in turn.
///
/// A mini-batch makes R into q·R + (1 - q)·statistic. That is linear, so a rank that took n of them from R to R' has
/// added R' - qⁿ·R, and each mini-batch of a later rank would have multiplied that by q.
class RollingStatistics {
 public:
  /// `ids` lie at the start of `parameters`, with the values that all ranks have.
  RollingStatistics(const ExecutionPlan& plan, std::span<const ParameterId> ids, Queue& queue, Buffer& parameters);

  /// When the queue has done this rank's mini-batches.
  void merge(Ranks& ranks, const MiniBatchRange& share);

 private:
  struct Array {
    std::size_t first = 0;
    std::size_t size = 0;
    double keep = 1;  ///< q. It is 1 in a frozen layer, and less than usual where layers share their weights.
  };

  std::vector<float> read() const;

  Queue& queue_;
  Buffer& parameters_;
  std::vector<Array> arrays_;
  std::vector<float> agreed_;
};

}  // namespace nightglass
