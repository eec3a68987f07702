#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "nightglass/timeout.h"
#include "runtime/context.h"

namespace nightglass {

/// Throws ArgumentError for a negative timeout.
std::chrono::steady_clock::time_point deadline_after(Timeout timeout);
[[noreturn]] void fail_timeout(std::chrono::duration<double> timeout);

/// Dynamic batching: runs any number of threads' requests on a bounded number of contexts. It has no thread of its own.
///
/// A caller queues for an upload slot, and uploads its frame while others compute. Then the first caller in the queue
/// for a context runs all waiting requests as one batch. So batches form only while the contexts are busy, and a lone
/// call never waits for others. Contexts and uploads are made when they are first needed.
class Scheduler {
 public:
  /// Makes what one caller needs at once. `program` must outlive it.
  Scheduler(const Program& program, Concurrency limits);

  /// Any thread may call this. The requests all ask for the same kind of result.
  void run(std::span<Request> requests, Timeout timeout);

  const Device& device() const { return program_.device(); }
  /// The calls that are queued at this moment.
  int waiting();

 private:
  struct Call;

  // Shared, so that a call can be woken after the lock is released, when its thread may have left already.
  using Calls = std::list<std::shared_ptr<Call>>;

  void admit(const std::shared_ptr<Call>& shared, Timeout timeout, bool again);
  void upload(Call& call);
  void execute(const std::shared_ptr<Call>& call);
  void run_batch(std::unique_lock<std::mutex>& lock);
  void leave(Call& call);

  Calls take_batch();
  bool shrink_limits(int capacity);
  void unlock_and_wake_next(std::unique_lock<std::mutex>& lock);

  const Program& program_;

  std::mutex mutex_;
  Concurrency limits_;
  int busy_contexts_ = 0;
  int taken_slots_ = 0;
  int admitted_calls_ = 0;
  // Stacks, so that a light load keeps using the same few.
  std::vector<std::unique_ptr<Context>> idle_contexts_;
  std::vector<std::unique_ptr<Upload>> idle_uploads_;
  Calls awaiting_slots_;
  Calls awaiting_context_;
};

}  // namespace nightglass
