#include "runtime/scheduler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <condition_variable>
#include <exception>

#include "base/errors.h"

namespace nightglass {
namespace {

template <class T>
std::unique_ptr<T> pop(std::vector<std::unique_ptr<T>>& stack) {
  if (stack.empty()) return nullptr;
  std::unique_ptr<T> top = std::move(stack.back());
  stack.pop_back();
  return top;
}

}  // namespace

/// Those of one caller's requests that go into the same batch.
struct Scheduler::Call {
  enum class Outcome { pending, done, try_again, failed };

  std::span<Request> requests;
  bool alone = false;  ///< Its batch failed, so it runs by itself to find out which call caused that.
  int callers = 0;     ///< When it was admitted.
  std::vector<std::unique_ptr<Upload>> slots{};
  Outcome outcome = Outcome::pending;
  std::exception_ptr failure{};
  std::condition_variable wake{};

  int size() const { return static_cast<int>(requests.size()); }
  bool can_share_with(const Call& other) const {
    return !alone && !other.alone && requests[0].detection.has_value() == other.requests[0].detection.has_value();
  }
};

std::chrono::steady_clock::time_point deadline_after(Timeout timeout) {
  if (timeout && !(timeout->count() >= 0)) fail<ArgumentError>("timeout is {} s; expected 0 or more", timeout->count());
  constexpr std::chrono::hours kForever{24 * 365 * 10};  // any longer could overflow the clock
  const auto wait = std::min<Timeout::value_type>(timeout.value_or(kForever), kForever);
  return std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::steady_clock::duration>(wait);
}

void fail_timeout(std::chrono::duration<double> timeout) {
  fail<TimeoutError>("the model was still busy with other calls after {:.3g} s. Try again, or give a longer timeout",
                     timeout.count());
}

Scheduler::Scheduler(const Program& program, Concurrency limits) : program_(program), limits_(limits) {
  // With room for all, handing them back cannot fail.
  idle_contexts_.reserve(limits.contexts);
  idle_uploads_.reserve(static_cast<std::size_t>(limits.contexts) * limits.batch);
  idle_contexts_.push_back(std::make_unique<Context>(program, 1));
  idle_uploads_.push_back(program.device().make_upload(program.plan().input_shape()));
}

void Scheduler::run(std::span<Request> requests, Timeout timeout) {
  bool again = false;
  bool alone = false;
  while (!requests.empty()) {
    const auto call = std::make_shared<Call>();
    call->requests = requests;
    call->alone = alone;
    admit(call, timeout, again);
    try {
      upload(*call);
      execute(call);
    } catch (...) {
      for (auto& slot : call->slots) slot.reset();
      leave(*call);
      throw;
    }
    leave(*call);
    again = call->outcome == Call::Outcome::try_again;
    alone = again && call->alone;
    if (call->outcome == Call::Outcome::done) requests = requests.subspan(call->requests.size());
  }
}

int Scheduler::waiting() {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(awaiting_slots_.size() + awaiting_context_.size());
}

/// Waits for at least one upload slot, and cuts the call down to the slots that it got. A call that has to run again
/// has had its wait, so it goes first and cannot time out.
void Scheduler::admit(const std::shared_ptr<Call>& shared, Timeout timeout, bool again) {
  Call& call = *shared;
  const auto deadline = deadline_after(again ? Timeout() : timeout);
  std::unique_lock lock(mutex_);
  call.slots.reserve(std::min<std::size_t>(call.requests.size(), limits_.batch));
  const auto free_slots = [this] { return limits_.contexts * limits_.batch - taken_slots_; };
  const auto its_turn = [&] { return awaiting_slots_.front() == shared && free_slots() > 0; };

  const auto place = awaiting_slots_.insert(again ? awaiting_slots_.begin() : awaiting_slots_.end(), shared);
  const bool admitted = call.wake.wait_until(lock, deadline, its_turn);
  awaiting_slots_.erase(place);

  if (admitted) {
    const int slots = std::min(free_slots(), limits_.batch);
    call.requests = call.requests.first(std::min<std::size_t>(call.requests.size(), slots));
    taken_slots_ += call.size();
    call.callers = ++admitted_calls_ + static_cast<int>(awaiting_slots_.size());
    for (int i = 0; i < call.size(); ++i) call.slots.push_back(pop(idle_uploads_));
  }
  unlock_and_wake_next(lock);
  if (!admitted) fail_timeout(*timeout);
}

void Scheduler::upload(Call& call) {
  for (int i = 0; i < call.size(); ++i) {
    if (!call.slots[i]) call.slots[i] = program_.device().make_upload(program_.plan().input_shape());
    call.requests[i].frame.callers = call.callers;
    call.slots[i]->start(call.requests[i].frame);
    call.requests[i].upload = call.slots[i].get();
  }
}

void Scheduler::execute(const std::shared_ptr<Call>& call) {
  std::unique_lock lock(mutex_);
  awaiting_context_.push_back(call);
  call->wake.wait(lock, [&] {
    if (call->outcome != Call::Outcome::pending) return true;
    return !awaiting_context_.empty() && awaiting_context_.front() == call && busy_contexts_ < limits_.contexts;
  });
  if (call->outcome == Call::Outcome::pending) run_batch(lock);
  if (call->outcome == Call::Outcome::failed) std::rethrow_exception(call->failure);
  for (Request& request : call->requests) request.failed_to_decode = request.upload->failed_to_decode();
}

/// Runs a batch for the calls at the front of the line, and tells each how it went. It releases the lock, and does not
/// throw.
void Scheduler::run_batch(std::unique_lock<std::mutex>& lock) {
  const Calls calls = take_batch();
  int size = 0;
  for (const auto& call : calls) size += call->size();
  // Contexts grow by doubling, so that each is remade only a few times.
  const int capacity = std::max(size, std::min(static_cast<int>(std::bit_ceil<unsigned>(size)), limits_.batch));
  std::unique_ptr<Context> context = pop(idle_contexts_);
  ++busy_contexts_;
  unlock_and_wake_next(lock);

  std::exception_ptr failure;
  bool no_room_for_context = false;
  try {
    if (!context || context->capacity() < size) {
      context.reset();
      context = std::make_unique<Context>(program_, capacity);
    }
    std::vector<Request*> batch;
    for (const auto& call : calls) {
      for (Request& request : call->requests) batch.push_back(&request);
    }
    context->run(batch);
  } catch (const MemoryError&) {
    failure = std::current_exception();
    no_room_for_context = !context;
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) context.reset();

  lock.lock();
  --busy_contexts_;
  if (context) idle_contexts_.push_back(std::move(context));
  Call::Outcome outcome = Call::Outcome::done;
  const bool smaller_may_fit = no_room_for_context && shrink_limits(capacity);
  if (failure) outcome = smaller_may_fit || calls.size() > 1 ? Call::Outcome::try_again : Call::Outcome::failed;
  for (const auto& call : calls) {
    call->outcome = outcome;
    if (outcome == Call::Outcome::failed) call->failure = failure;
    call->alone = call->alone || (failure && !smaller_may_fit);
  }
  unlock_and_wake_next(lock);
  for (const auto& call : calls) call->wake.notify_one();
}

void Scheduler::leave(Call& call) {
  std::unique_lock lock(mutex_);
  --admitted_calls_;
  taken_slots_ -= call.size();
  for (auto& slot : call.slots) {
    if (slot) idle_uploads_.push_back(std::move(slot));
  }
  unlock_and_wake_next(lock);
}

Scheduler::Calls Scheduler::take_batch() {
  const Call& leader = *awaiting_context_.front();
  int size = leader.size();
  auto end = std::next(awaiting_context_.begin());
  for (; end != awaiting_context_.end(); ++end) {
    size += (*end)->size();
    if (size > limits_.batch || !leader.can_share_with(**end)) break;
  }
  Calls calls;
  calls.splice(calls.end(), awaiting_context_, awaiting_context_.begin(), end);
  return calls;
}

/// For when the memory that was free at loading has been taken. Returns whether the limits could shrink further.
bool Scheduler::shrink_limits(int capacity) {
  const int live_contexts = busy_contexts_ + static_cast<int>(idle_contexts_.size());
  if (capacity > 1) {
    limits_.batch = std::min(limits_.batch, capacity / 2);
  } else if (live_contexts > 0) {
    limits_.contexts = std::min(limits_.contexts, live_contexts);
  }
  return capacity > 1 || live_contexts > 0;
}

/// In that order, or a woken thread would at once go back to sleep on the lock.
void Scheduler::unlock_and_wake_next(std::unique_lock<std::mutex>& lock) {
  const auto first_if = [](bool has_room, const Calls& line) {
    return has_room && !line.empty() ? line.front() : nullptr;
  };
  const std::array next{first_if(busy_contexts_ < limits_.contexts, awaiting_context_),
                        first_if(taken_slots_ < limits_.contexts * limits_.batch, awaiting_slots_)};
  lock.unlock();
  for (const auto& call : next) {
    if (call) call->wake.notify_one();
  }
}

}  // namespace nightglass
