#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace nightglass::video {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// A request to stop, which any thread may make and which cuts waits short.
class Halt {
 public:
  void request() {
    const std::lock_guard lock(mutex_);
    requested_ = true;
    changed_.notify_all();
  }

  bool requested() const {
    const std::lock_guard lock(mutex_);
    return requested_;
  }

  void sleep(Seconds time) const {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, time, [&] { return requested_; });
  }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  bool requested_ = false;
};

}  // namespace nightglass::video
