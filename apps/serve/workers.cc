#include "workers.h"

namespace nightglass::serve {

Workers::Workers(std::size_t threads, std::size_t queue) : capacity_(threads + queue) {
  while (threads_.size() < threads) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

Workers::Load Workers::load() const {
  const std::lock_guard lock(mutex_);
  return {running_, waiting_.size()};
}

bool Workers::full() const {
  const auto [running, waiting] = load();
  return running + waiting >= capacity_;
}

void Workers::submit(Job job) {
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(job));
  }
  submitted_.notify_one();
}

void Workers::expire() {
  std::list<Job> overdue;
  {
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = Clock::now();
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      if (const auto job = next++; job->deadline < now) overdue.splice(overdue.end(), waiting_, job);
    }
  }
  for (const Job& job : overdue) job.end();
}

void Workers::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (submitted_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
    const Job job = std::move(waiting_.front());
    waiting_.pop_front();
    ++running_;
    lock.unlock();
    if (Clock::now() <= job.deadline) job.work();
    lock.lock();
    --running_;
    lock.unlock();
    job.end();
    lock.lock();
  }
}

}  // namespace nightglass::serve
