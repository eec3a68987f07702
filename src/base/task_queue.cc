#include "base/task_queue.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/errors.h"

namespace nightglass {

struct TaskQueue::State {
  std::size_t most_threads = 1;
  std::size_t threads = 0;
  std::size_t idle = 0;
  std::deque<std::function<void()>> tasks;
  std::mutex mutex;
  std::condition_variable arrived;

  void serve() {
    // Long enough that a steady stream of calls does not start a thread for each.
    constexpr std::chrono::milliseconds kLinger{200};
    std::unique_lock lock(mutex);
    while (arrived.wait_for(lock, kLinger, [this] { return !tasks.empty(); })) {
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      --idle;
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
      ++idle;
    }
    --idle;
    --threads;
  }
};

TaskQueue::TaskQueue(int most_threads) : state_(std::make_shared<State>()) {
  state_->most_threads = most_threads;
}

void TaskQueue::submit(std::function<void()> task) {
  const std::lock_guard lock(state_->mutex);
  if (state_->idle <= state_->tasks.size() && state_->threads < state_->most_threads) {
    try {
      std::thread([state = state_] { state->serve(); }).detach();
      ++state_->threads;
      ++state_->idle;
    } catch (const std::system_error& error) {
      if (state_->threads == 0) fail<MemoryError>("cannot start a thread: {}", error.code().message());
    }
  }
  state_->tasks.push_back(std::move(task));
  state_->arrived.notify_one();
}

}  // namespace nightglass
