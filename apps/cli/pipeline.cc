#include "pipeline.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace nightglass::cli {
namespace {

/// Threads that take tasks in the order given. Destroying it drops the tasks that have not begun.
class Workers {
 public:
  explicit Workers(std::size_t count) {
    threads_.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
    }
  }

  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  ~Workers() {
    const std::scoped_lock lock(mutex_);
    tasks_.clear();
  }

  std::future<Report> submit(std::packaged_task<Report()> task) {
    std::future<Report> result = task.get_future();
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    arrival_.notify_one();
    return result;
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (arrival_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
      std::packaged_task<Report()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any arrival_;
  std::deque<std::packaged_task<Report()>> tasks_;
  std::vector<std::jthread> threads_;  // last, so that they are joined before the rest goes
};

}  // namespace

void process_in_order(std::size_t count, std::size_t workers, const std::function<Report(std::size_t)>& work,
                      const std::function<void(const Report&)>& deliver) {
  if (count == 1) return deliver(work(0));

  // Enough that one slow item does not idle the other workers. Only reports wait here, never images.
  const std::size_t window = 8 * workers;
  Workers pool(std::min(workers, count));
  std::deque<std::future<Report>> pending;
  for (std::size_t next = 0; next < count || !pending.empty(); pending.pop_front()) {
    for (; next < count && pending.size() < window; ++next) {
      pending.push_back(pool.submit(std::packaged_task<Report()>([&work, next] { return work(next); })));
    }
    deliver(pending.front().get());
  }
}

}  // namespace nightglass::cli
