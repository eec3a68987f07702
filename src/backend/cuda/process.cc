#include "backend/cuda/process.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/os.h"

namespace nightglass::cuda {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long kUntouched = -1;
constexpr std::chrono::seconds kPatience{3};

// Atomics alone: they have no destructors to run at exit, and no locks for a fork to copy.
std::atomic<long> first_generation{kUntouched};
std::atomic<bool> guarded{false};
std::atomic<bool> exiting{false};
std::atomic<Clock::time_point> end_of_patience;
std::atomic<int> calls{0};
thread_local bool is_exiting_thread = false;

void close_gate() {
  if (forked_since_first_use()) return;
  is_exiting_thread = true;
  end_of_patience = Clock::now() + kPatience;
  exiting = true;
  while (calls > 0 && Clock::now() < end_of_patience.load()) std::this_thread::yield();
}

}  // namespace

bool forked_since_first_use() {
  const long generation = os::fork_generation();
  long first = first_generation.load();
  if (first == kUntouched && first_generation.compare_exchange_strong(first, generation)) return false;
  return first != generation;
}

void guard_exit() {
  if (!guarded.exchange(true) && std::atexit(close_gate) != 0) guarded = false;
}

bool begin_call() noexcept {
  ++calls;
  if (!exiting) return true;
  --calls;
  return false;
}

void end_call() noexcept {
  --calls;
}

void linger_during_exit() {
  if (!is_exiting_thread) std::this_thread::sleep_until(end_of_patience.load());
}

}  // namespace nightglass::cuda
