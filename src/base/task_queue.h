#pragma once

#include <functional>
#include <memory>

namespace nightglass {

/// Runs tasks in order on a bounded number of threads, which exist only while there is work.
/// It may be destroyed at any time, also by one of its tasks; what was submitted still runs.
class TaskQueue {
 public:
  explicit TaskQueue(int most_threads);

  /// `task` must not throw.
  void submit(std::function<void()> task);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace nightglass
