#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "base/function_ref.h"
#include "nightglass/pipeline.h"

namespace nightglass {

/// The one loop under every front end: it takes jobs from a source in turn, runs them in parallel, and hands their
/// results to one consumer in order. Its workers come from the shared TaskQueue, and never wait for the consumer.
class OrderedLoop {
 public:
  using Job = std::function<PipelineItem()>;
  /// Null at the end. One thread calls it at a time.
  using Source = std::function<Job()>;

  struct Limits {
    int workers = 0;            ///< With none, `next` does the work itself.
    std::size_t lookahead = 0;  ///< Jobs taken before they are asked for, whether running or done.
  };

  OrderedLoop(Source source, Limits limits);
  OrderedLoop(const OrderedLoop&) = delete;
  OrderedLoop& operator=(const OrderedLoop&) = delete;
  /// Waits for the jobs that have begun.
  ~OrderedLoop();

  /// Returns whether `next` can now do without waiting for a worker.
  bool wait_until(std::chrono::steady_clock::time_point deadline);
  /// None at the end or after `stop`. What the source or a job throws comes out in its place, and ends the loop.
  std::optional<PipelineItem> next();
  /// Any thread may call this.
  void stop();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// The limits for `count` jobs with small results.
OrderedLoop::Limits limits_for(std::size_t count, int workers);

/// Calls `work` for 0 to `count` - 1 on `workers` threads, where it may wait for a disk. An exception stops them all.
void for_each_index(std::size_t count, int workers, const Progress& progress, FunctionRef<void(std::size_t)> work);

}  // namespace nightglass
