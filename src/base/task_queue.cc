#include "base/task_queue.h"

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>

#include "base/errors.h"
#include "base/limits.h"
#include "base/per_process.h"

namespace nightglass {

using Clock = std::chrono::steady_clock;

struct TaskQueue::State {
  struct Entry {
    Task task;
    Clock::time_point deadline;
  };

  std::size_t most_threads = 1;
  std::size_t threads = 0;
  std::size_t idle = 0;
  std::uint64_t submitted = 0;
  std::map<std::uint64_t, Entry> tasks;  // by their numbers
  std::set<std::pair<Clock::time_point, std::uint64_t>> deadlines;
  std::mutex mutex;
  std::condition_variable arrived;
  std::condition_variable drained;

  bool has_overdue() const { return !deadlines.empty() && deadlines.begin()->first < Clock::now(); }

  /// Takes the next task out, and runs it without the lock.
  void run_next(std::unique_lock<std::mutex>& lock) {
    const bool overdue = has_overdue();
    const auto next = overdue ? tasks.find(deadlines.begin()->second) : tasks.begin();
    Task task = std::move(next->second.task);
    deadlines.erase({next->second.deadline, next->first});
    tasks.erase(next);
    lock.unlock();
    task(overdue);
    task = nullptr;
    lock.lock();
  }

  void serve() {
    // Long enough that a steady stream of calls does not start a thread for each.
    constexpr std::chrono::milliseconds kLinger{200};
    std::unique_lock lock(mutex);
    while (arrived.wait_for(lock, kLinger, [this] { return !tasks.empty(); })) {
      --idle;
      run_next(lock);
      if (++idle == threads) drained.notify_all();
    }
    --idle;
    --threads;
  }
};

TaskQueue::TaskQueue(int most_threads) : state_(std::make_shared<State>()) {
  state_->most_threads = most_threads;
}

TaskQueue& TaskQueue::shared() {
  return process_singleton<TaskQueue>(limits::kThreads);
}

void TaskQueue::submit(Task task, Deadline deadline) {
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
  // The moment that a free thread takes to wake is no wait for a turn.
  if (state_->idle > state_->tasks.size()) deadline = Clock::time_point::max();
  // Both are allocated before either is added.
  const std::uint64_t number = state_->submitted++;
  decltype(state_->deadlines) due{{deadline, number}};
  state_->tasks.emplace(number, State::Entry{std::move(task), deadline});
  state_->deadlines.merge(due);
  state_->arrived.notify_one();
}

void TaskQueue::expire() {
  std::unique_lock lock(state_->mutex);
  while (state_->has_overdue()) state_->run_next(lock);
}

void TaskQueue::drain() {
  std::unique_lock lock(state_->mutex);
  state_->drained.wait(lock, [this] { return state_->tasks.empty() && state_->idle == state_->threads; });
}

TaskQueue::Load TaskQueue::load() const {
  const std::lock_guard lock(state_->mutex);
  return {state_->threads - state_->idle, state_->tasks.size()};
}

}  // namespace nightglass
