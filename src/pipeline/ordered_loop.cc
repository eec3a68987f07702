#include "pipeline/ordered_loop.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "base/task_queue.h"
#include "runtime/scheduler.h"

namespace nightglass {

struct OrderedLoop::State : std::enable_shared_from_this<State> {
  /// A place in the order of results. With neither an item nor a failure, it is the end.
  struct Slot {
    std::optional<PipelineItem> item{};
    std::exception_ptr failure{};
    bool done = false;
  };

  State(Source jobs, Limits bounds) : source(std::move(jobs)), limits(bounds) {}

  bool is_ready() const { return stopped || (!slots.empty() && slots.front().done); }

  /// Allows `count` more jobs, and starts workers for them. The caller holds `mutex`.
  void grant(std::size_t count) {
    credits += count;
    for (std::size_t n = workers == 0 ? credits : count; n > 0 && workers < limits.workers && !exhausted;
         --n, ++workers) {
      TaskQueue::shared().submit([state = shared_from_this()](bool /*overdue*/) {
        while (state->run_one()) {
        }
      });
    }
  }

  /// Null if there is nothing to do for now, and then the worker has left.
  Slot* claim_slot() {
    const std::lock_guard lock(mutex);
    if (!stopped && !exhausted && credits > 0) {
      try {
        Slot* slot = &slots.emplace_back();
        --credits;
        return slot;
      } catch (const std::bad_alloc&) {
        out_of_memory = stopped = true;
      }
    }
    if (--workers == 0 && stopped) changed.notify_all();
    return nullptr;
  }

  bool run_one() {
    std::unique_lock turn(source_turn);
    Slot* slot = claim_slot();
    if (slot == nullptr) return false;
    Slot result{.done = true};
    try {
      if (const Job job = source()) {
        turn.unlock();
        result.item = job();
      }
    } catch (...) {
      result.failure = std::current_exception();
    }
    std::unique_lock lock(mutex);
    exhausted |= !result.item;
    *slot = std::move(result);
    const bool is_awaited = slot == &slots.front();
    lock.unlock();  // or the consumer would wake only to wait for it
    if (is_awaited) changed.notify_all();
    return true;
  }

  std::mutex source_turn;  // held from claiming a slot until the source has given its job, which fixes the order
  Source source;
  const Limits limits;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Slot> slots;
  std::size_t credits = 0;
  int workers = 0;
  bool exhausted = false;
  bool stopped = false;
  bool out_of_memory = false;
};

OrderedLoop::OrderedLoop(Source source, Limits limits) : state_(std::make_shared<State>(std::move(source), limits)) {}

OrderedLoop::~OrderedLoop() {
  stop();
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->workers == 0; });
  // The last worker may outlive this by a moment, and must not be the one to destroy what is the caller's.
  state_->source = nullptr;
  state_->slots.clear();
}

bool OrderedLoop::wait_until(std::chrono::steady_clock::time_point deadline) {
  State& state = *state_;
  if (state.limits.workers == 0) return true;
  std::unique_lock lock(state.mutex);
  const std::size_t wanted = std::max<std::size_t>(state.limits.lookahead, 1);
  state.grant(wanted - std::min(wanted, state.credits + state.slots.size()));
  return state.changed.wait_until(lock, deadline, [&] { return state.is_ready(); });
}

std::optional<PipelineItem> OrderedLoop::next() {
  State& state = *state_;
  wait_until(deadline_after({}));
  std::unique_lock lock(state.mutex);
  if (state.out_of_memory) throw std::bad_alloc();
  if (state.stopped) return std::nullopt;
  if (state.limits.workers == 0) {
    lock.unlock();
    const Job job = state.source();
    return job ? std::optional(job()) : std::nullopt;
  }
  if (state.limits.lookahead > 0) state.grant(1);
  State::Slot slot = std::move(state.slots.front());
  state.slots.pop_front();
  state.stopped = !slot.item;
  if (slot.failure) std::rethrow_exception(slot.failure);
  return std::move(slot.item);
}

void OrderedLoop::stop() {
  const std::lock_guard lock(state_->mutex);
  state_->stopped = true;
  state_->changed.notify_all();
}

OrderedLoop::Limits limits_for(std::size_t count, int workers) {
  // Enough that one slow job does not idle the other workers.
  constexpr std::size_t kResultsOfWorker = 8;
  const std::size_t useful = std::min<std::size_t>(workers, count);
  return {count > 1 ? static_cast<int>(useful) : 0, kResultsOfWorker * useful};
}

void for_each_index(std::size_t count, int workers, const Progress& progress, FunctionRef<void(std::size_t)> work) {
  std::size_t taken = 0;
  const auto source = [&]() -> OrderedLoop::Job {
    if (taken == count) return nullptr;
    return [&work, index = taken++] {
      work(index);
      return PipelineItem{index};
    };
  };
  OrderedLoop loop(source, limits_for(count, workers));
  for (std::size_t done = 0; done <= count; ++done, loop.next()) {
    if (progress) progress(done, count);
  }
}

}  // namespace nightglass
