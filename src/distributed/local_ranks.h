#pragma once

#include <memory>
#include <vector>

#include "distributed/ranks.h"

namespace nightglass {

/// The ranks that live in this process: the one that a launcher has given it, or else a thread for each of `ranks`.
class LocalRanks {
 public:
  /// Throws RankError.
  explicit LocalRanks(int ranks);

  int size() const { return static_cast<int>(ranks_.size()); }

  /// Calls `work` on all of them at once, inside `Ranks::together`. Local rank 0 has the calling thread, and what it
  /// throws is passed on.
  void run(FunctionRef<void(Ranks& ranks, int local_rank)> work);

 private:
  std::vector<std::unique_ptr<Ranks>> threads_;
  std::vector<Ranks*> ranks_;
};

}  // namespace nightglass
