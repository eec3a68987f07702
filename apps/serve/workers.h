#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "http.h"

namespace nightglass::serve {

/// Threads behind a bounded queue, which finish every job before they go. One thread submits, so the room that it sees
/// is still there when it does.
class Workers {
 public:
  /// Neither function may throw.
  struct Job {
    std::function<void()> work;  ///< Left out if the deadline passes first.
    /// Called once the job's place is free, so that whoever hears of the end can take it.
    std::function<void()> end;
    Clock::time_point deadline;
  };

  /// `queue` is how many jobs may wait while every thread has one.
  Workers(std::size_t threads, std::size_t queue);

  struct Load {
    std::size_t running = 0;
    std::size_t waiting = 0;
  };
  Load load() const;
  bool full() const;

  void submit(Job job);
  /// Ends the overdue jobs on the calling thread, so that they need not wait for a worker to say so.
  void expire();

 private:
  void work(const std::stop_token& stop);

  std::size_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::list<Job> waiting_;
  std::size_t running_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace nightglass::serve
