#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>

namespace nightglass {

/// The thread pool for work that may block, on a disk, a socket or a model. Kernels use a ThreadPool.
///
/// It starts tasks in order on a bounded number of threads, which exist only while there is work. Any thread may call
/// it. It may be destroyed at any time, also by one of its tasks; what was submitted still runs.
class TaskQueue {
 public:
  using Task = std::function<void(bool overdue)>;
  using Deadline = std::chrono::steady_clock::time_point;

  explicit TaskQueue(int most_threads);

  /// The process's own, on which all pipelines run.
  static TaskQueue& shared();

  /// `task` must not throw. If it has to wait for a thread until past its deadline, it goes first, and is told so.
  void submit(Task task, Deadline deadline = Deadline::max());
  /// Runs the overdue tasks on the calling thread, so that they need not wait for a thread to hear it.
  void expire();
  /// Waits until all tasks have ended.
  void drain();

  struct Load {
    std::size_t running = 0;
    std::size_t waiting = 0;
  };
  Load load() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace nightglass
