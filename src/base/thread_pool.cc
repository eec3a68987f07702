#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/os.h"
#include "base/per_process.h"

namespace nightglass {
namespace {

/// Longer than the gap between two layers, and about what a sleep and a wake would cost ten times over.
constexpr std::chrono::microseconds kSpinTime{300};

/// Returns whether `ready` came true within the spin time.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
      os::spin_pause();
    }
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

}  // namespace

/// A thread that belongs to at most one pool at a time, and lives as long as the process.
class alignas(64) ThreadPool::Helper {
 public:
  Helper() {
    std::thread([this] { serve(); }).detach();
  }

  void offer(ThreadPool& pool, int worker) {
    pool_ = &pool;
    worker_ = worker;
    change(State::offered);
  }

  /// Takes the offer back, or waits for the helper if it has begun. So a helper that the system has not scheduled holds
  /// up no one.
  void settle() {
    State expected = State::offered;
    if (!state_.compare_exchange_strong(expected, State::idle)) await(State::idle);
  }

 private:
  enum class State : std::uint8_t { idle, offered, working };

  [[noreturn]] void serve() {
    for (;;) {
      await(State::offered);
      State expected = State::offered;
      if (!state_.compare_exchange_strong(expected, State::working)) continue;
      pool_->run_ranges(worker_);
      change(State::idle);
    }
  }

  void change(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  void await(State state) {
    const auto ready = [&] { return state_ == state; };
    // After any wake it spins again: an offer that was taken back is soon followed by another.
    while (!spin_until(ready)) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!ready()) changed_.wait(lock);
      --sleepers_;
    }
  }

  std::atomic<State> state_{State::idle};
  std::atomic<int> sleepers_{0};
  ThreadPool* pool_ = nullptr;
  int worker_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

class ThreadPool::Helpers {
 public:
  void enter() { ++sessions_; }

  void leave(std::vector<Helper*>& helpers) {
    resize(helpers, 0, 0);
    --sessions_;
  }

  /// Brings a pool of up to `threads` to its fair share of the cores.
  void rebalance(std::vector<Helper*>& helpers, int threads) {
    const int cores = std::max(cores_, threads);
    const int wanted = std::clamp(cores / sessions_.load(std::memory_order_relaxed), 1, threads) - 1;
    if (static_cast<int>(helpers.size()) != wanted) resize(helpers, wanted, cores - 1);
  }

 private:
  void resize(std::vector<Helper*>& helpers, std::size_t wanted, std::size_t most_in_process) {
    const std::lock_guard lock(mutex_);
    for (; helpers.size() > wanted; helpers.pop_back()) idle_.push_back(helpers.back());
    while (helpers.size() < wanted && (!idle_.empty() || start_one(most_in_process))) {
      helpers.push_back(idle_.back());
      idle_.pop_back();
    }
  }

  bool start_one(std::size_t most_in_process) {
    if (all_.size() >= most_in_process) return false;
    idle_.reserve(most_in_process);  // so that handing helpers back cannot fail
    try {
      idle_.push_back(&all_.emplace_back());
    } catch (const std::system_error&) {
      return false;  // no more threads to be had; the work is the same with fewer
    }
    return true;
  }

  const int cores_ = os::usable_cores();
  std::atomic<int> sessions_{0};
  std::mutex mutex_;
  std::deque<Helper> all_;
  std::vector<Helper*> idle_;
};

ThreadPool::ThreadPool(int threads) : ranges_(threads) {
  helpers_.reserve(threads - 1);
}

void ThreadPool::session(FunctionRef<void()> loops) {
  if (helper_source_ != nullptr) return loops();
  struct Leave {
    ThreadPool& pool;
    ~Leave() { std::exchange(pool.helper_source_, nullptr)->leave(pool.helpers_); }
  };
  helper_source_ = &process_singleton<Helpers>();
  helper_source_->enter();
  const Leave leave{*this};
  loops();
}

int ThreadPool::reserve_workers() {
  if (helper_source_ != nullptr) helper_source_->rebalance(helpers_, threads());
  return static_cast<int>(helpers_.size()) + 1;
}

void ThreadPool::parallel_for(int tasks, Body body) {
  if (tasks < 1) return;
  workers_ = tasks > 1 ? std::min(tasks, reserve_workers()) : 1;
  body_ = &body;
  const auto start = [&](int worker) { return static_cast<int>(std::int64_t{tasks} * worker / workers_); };
  for (int worker = 0; worker < workers_; ++worker) {
    ranges_[worker].left.store({start(worker), start(worker + 1)}, std::memory_order_relaxed);
  }
  for (int worker = 1; worker < workers_; ++worker) helpers_[worker - 1]->offer(*this, worker);
  run_ranges(0);
  for (int worker = 1; worker < workers_; ++worker) helpers_[worker - 1]->settle();
  body_ = nullptr;
}

int ThreadPool::TaskRange::take(bool from_the_end) {
  Range range = left.load(std::memory_order_relaxed);
  while (range.begin < range.end) {
    const Range rest = from_the_end ? Range{range.begin, range.end - 1} : Range{range.begin + 1, range.end};
    if (left.compare_exchange_weak(range, rest, std::memory_order_relaxed))
      return from_the_end ? rest.end : range.begin;
  }
  return -1;
}

void ThreadPool::run_ranges(int index) {
  const Body body = *body_;
  const int workers = workers_;
  Worker worker{index};
  for (int i = 0; i < workers; ++i) {
    TaskRange& tasks = ranges_[(index + i) % workers];
    for (int task = tasks.take(i > 0); task >= 0; task = tasks.take(i > 0)) body(task, worker);
  }
}

}  // namespace nightglass
