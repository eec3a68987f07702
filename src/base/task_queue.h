#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace nightglass {

/// Runs tasks in order on a bounded number of threads, which exist only while there is work.
/// It may be destroyed at any time, also by one of its tasks; what was submitted still runs.
class TaskQueue {
 public:
  explicit TaskQueue(int most_threads);

  using Task = std::function<void(bool overdue)>;

  /// `task` must not throw. If it has to wait for a thread until past its deadline, it goes first, and is told so.
  void submit(Task task, std::chrono::steady_clock::time_point deadline);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace nightglass
