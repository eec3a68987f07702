#include "backend/driver_gate.h"

#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/errors.h"
#include "base/os.h"

namespace nightglass {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kExitTimeout{3};

// Atomics alone: they have no destructors to run at exit, and no locks for a fork to copy.
FirstUse first_guard;
std::atomic<bool> exiting{false};
std::atomic<Clock::time_point> exit_deadline;
std::atomic<int> calls{0};
thread_local bool is_exiting_thread = false;

void close_gate() {
  if (first_guard.forked() || is_exiting_thread) return;
  is_exiting_thread = true;
  exit_deadline = Clock::now() + kExitTimeout;
  exiting = true;
  while (calls > 0 && Clock::now() < exit_deadline.load()) std::this_thread::yield();
}

}  // namespace

bool FirstUse::forked() {
  const long now = os::fork_generation();
  long first = generation_.load();
  if (first == kUntouched && generation_.compare_exchange_strong(first, now)) return false;
  return first != now;
}

void guard_exit() {
  if (!first_guard.forked()) static_cast<void>(std::atexit(close_gate));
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

void require_call(std::string_view device, std::string_view driver) {
  if (begin_call()) return;
  // The exit gets time to end, so that other threads do not meet an error that nobody catches. It may be waiting for
  // this very thread, so the time is bounded.
  if (!is_exiting_thread) std::this_thread::sleep_until(exit_deadline.load());
  fail<DeviceError>("{}: the process is exiting, and {} has shut down", device, driver);
}

}  // namespace nightglass
