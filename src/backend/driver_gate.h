#pragma once

#include <atomic>
#include <string_view>

// Keeps calls away from a GPU's driver when it cannot be used: after a fork, and while the process exits.
namespace nightglass {

/// Remembers the process that first touched a driver.
class FirstUse {
 public:
  /// Whether that was an ancestor of this process. Asking counts as touching it.
  bool forked();

 private:
  static constexpr long kUntouched = -1;
  std::atomic<long> generation_{kUntouched};
};

/// Makes exit wait for the calls in flight, before a driver is torn down under them. Exit handlers run in reverse
/// order, so call it after whatever makes a driver register its own. Each call adds a handler.
void guard_exit();

/// Counts the thread as inside a driver, unless the process is exiting.
[[nodiscard]] bool begin_call() noexcept;
void end_call() noexcept;

/// As `begin_call`, but throws DeviceError if the process is exiting. `driver` is "CUDA" or "OpenCL".
void require_call(std::string_view device, std::string_view driver);

}  // namespace nightglass
