#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "base/function_ref.h"

// Keeps calls away from a GPU's driver when it cannot be used: after a fork, and while the process exits.
namespace nightglass {

/// There is one for each driver. It remembers the process that first asked it anything.
class DriverGate {
 public:
  /// `driver` is "CUDA" or "OpenCL".
  explicit constexpr DriverGate(const char* driver) : driver_(driver) {}

  const char* driver() const { return driver_; }
  /// Whether an ancestor of this process has touched the driver.
  bool forked();
  std::string explain_fork() const;
  /// Throws DeviceError if `forked`.
  void require_same_process(std::string_view device);
  /// For destructors: does nothing if the process has lost the driver.
  void call_if_usable(FunctionRef<void()> call) noexcept;

 private:
  static constexpr long kUntouched = -1;
  const char* driver_;
  std::atomic<long> generation_{kUntouched};
};

/// Holds the process's exit back while it lives.
class DriverCall {
 public:
  /// Throws DeviceError after a fork, and once the process is exiting.
  DriverCall(DriverGate& gate, std::string_view device);
  DriverCall(const DriverCall&) = delete;
  DriverCall& operator=(const DriverCall&) = delete;
  ~DriverCall();
};

/// Makes exit wait for the calls in flight, before a driver is torn down under them. Exit handlers run in reverse
/// order, so call it after whatever makes a driver register its own. Each call adds a handler.
void guard_exit();

}  // namespace nightglass
