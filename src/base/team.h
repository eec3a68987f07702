#pragma once

#include <array>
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
  /// One thread's part in one loop.
  struct Member {
    int index = 0;                     ///< From 0 to `threads() - 1`.
    std::array<int, 2> notes{-1, -1};  ///< The body's own, kept from task to task.
  };

  /// It must not throw.
  using Body = FunctionRef<void(int task, Member& member)>;

  explicit Team(int threads);

  int threads() const { return static_cast<int>(shares_.size()); }

  /// Counts the team as at work, and holds on to its helpers, while `loops` runs.
  void work(FunctionRef<void()> loops);
  /// Takes the team's share of the helpers now, and says how many threads the next loop is likely to have.
  int muster();
  /// Runs the tasks from 0 to `tasks - 1`. Outside `work`, the caller runs them alone.
  void for_each(int tasks, Body body);

 private:
  class Helper;
  class Pool;

  /// Each member starts on its own run of tasks, so that from loop to loop it meets the data it left in its cache.
  /// When that is done it takes from the far ends of the others' runs.
  struct alignas(64) Share {
    struct alignas(8) Range {
      int begin;
      int end;
    };

    std::atomic<Range> left{Range{0, 0}};

    /// Returns -1 if there is none.
    int take(bool from_the_end);
  };

  void run_shares(int index);

  std::vector<Share> shares_;
  std::vector<Helper*> helpers_;
  Pool* pool_ = nullptr;  // while at work
  const Body* body_ = nullptr;
  int members_ = 1;
};

}  // namespace nightglass
