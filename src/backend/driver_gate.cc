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
DriverGate first_guard("any driver");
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

/// Counts the thread as inside a driver, unless the process is exiting.
bool begin_call() {
  ++calls;
  if (!exiting) return true;
  --calls;
  return false;
}

}  // namespace

bool DriverGate::forked() {
  const long now = os::fork_generation();
  long first = generation_.load();
  if (first == kUntouched && generation_.compare_exchange_strong(first, now)) return false;
  return first != now;
}

std::string DriverGate::explain_fork() const {
  return fmt::format(
      "{} was started before this process was forked, and it does not survive a fork. Start workers with the "
      "\"spawn\" method, or fork before the device is first used",
      driver_);
}

void DriverGate::require_same_process(std::string_view device) {
  if (forked()) fail<DeviceError>("{}: {}", device, explain_fork());
}

void DriverGate::call_if_usable(FunctionRef<void()> call) noexcept {
  if (forked() || !begin_call()) return;
  call();
  --calls;
}

void guard_exit() {
  if (!first_guard.forked()) static_cast<void>(std::atexit(close_gate));
}

DriverCall::DriverCall(DriverGate& gate, std::string_view device) {
  gate.require_same_process(device);
  if (begin_call()) return;
  // The exit gets time to end, so that other threads do not meet an error that nobody catches. It may be waiting for
  // this very thread, so the time is bounded.
  if (!is_exiting_thread) std::this_thread::sleep_until(exit_deadline.load());
  fail<DeviceError>("{}: the process is exiting, and {} has shut down", device, gate.driver());
}

DriverCall::~DriverCall() {
  --calls;
}

}  // namespace nightglass
