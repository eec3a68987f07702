#pragma once

#include <atomic>
#include <vector>

#include "base/function_ref.h"

namespace nightglass {

/// Spreads loops over the calling thread and helpers from one pool for the whole process.
///
/// The pool shares the cores among the teams that are at work: a lone caller gets all that it asked for, and as many
/// callers as cores get one each. Helpers spin briefly between loops and then sleep. One thread uses a team at a time.
class Team {
 public:
  /// Told the task, and which member runs it: from 0 to `threads() - 1`, and never the same for two at once.
  /// It must not throw.
  using Body = FunctionRef<void(int task, int member)>;

  explicit Team(int threads);

  int threads() const { return static_cast<int>(shares_.size()); }

  /// Counts the team as at work, and holds on to its helpers, while `loops` runs.
  void work(FunctionRef<void()> loops);
  /// Runs the tasks from 0 to `tasks - 1`. Outside `work`, the caller runs them alone.
  void for_each(int tasks, Body body);

 private:
  class Helper;
  class Pool;

  /// Each member starts on its own run of tasks, so that from loop to loop it meets the data it left in its cache.
  /// When that is done it takes from the others' runs.
  struct alignas(64) Share {
    std::atomic<int> next{0};
    int end = 0;
  };

  void run_shares(int member);

  std::vector<Share> shares_;
  std::vector<Helper*> helpers_;
  Pool* pool_ = nullptr;  // while at work
  const Body* body_ = nullptr;
  int members_ = 1;
};

}  // namespace nightglass
