#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "base/function_ref.h"

namespace nightglass {

/// The thread pool of the CPU's kernels: `parallel_for` on the calling thread and on helper threads.
///
/// Each caller has a pool of its own, and all borrow from one bounded set of helpers. A lone caller gets all the
/// threads that it asked for, and as many callers as cores get one each. Helpers spin briefly between loops and then
/// sleep, so tasks must not block. Work that waits for a disk or a model belongs on a TaskQueue.
class ThreadPool {
 public:
  /// One thread's part in one loop.
  struct Worker {
    int index = 0;                     ///< From 0 to `threads() - 1`.
    std::array<int, 2> notes{-1, -1};  ///< The body's own, kept from task to task.
  };

  /// It must not throw.
  using Body = FunctionRef<void(int task, Worker& worker)>;

  explicit ThreadPool(int threads);

  int threads() const { return static_cast<int>(ranges_.size()); }

  /// Runs `loops`. Meanwhile this pool counts as busy, and keeps its helpers from one loop to the next.
  void session(FunctionRef<void()> loops);
  /// Borrows a fair share of the helpers now, and says how many threads the next loop is likely to have.
  int reserve_workers();
  /// Runs the tasks from 0 to `tasks - 1`. Outside a session, the caller runs them alone.
  void parallel_for(int tasks, Body body);

 private:
  class Helper;
  class Helpers;

  /// Each worker starts on its own run of tasks, so that from loop to loop it meets the data it left in its cache.
  /// When that is done it takes from the far ends of the others' runs.
  struct alignas(64) TaskRange {
    struct alignas(8) Range {
      int begin;
      int end;
    };

    std::atomic<Range> left{Range{0, 0}};

    /// Returns -1 if there is none.
    int take(bool from_the_end);
  };

  void run_ranges(int index);

  std::vector<TaskRange> ranges_;
  std::vector<Helper*> helpers_;
  Helpers* helper_source_ = nullptr;  // during a session
  const Body* body_ = nullptr;
  int workers_ = 1;
};

}  // namespace nightglass
