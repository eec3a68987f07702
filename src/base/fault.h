#pragma once

#include <atomic>

namespace nightglass {

inline std::atomic<long> fault_countdown{0};

/// Asked before each allocation of device memory and each device call: should it fail on purpose?
/// This lets tests reach every error path.
inline bool injected_fault() {
  long left = fault_countdown.load(std::memory_order_relaxed);
  while (left > 0 && !fault_countdown.compare_exchange_weak(left, left - 1, std::memory_order_relaxed)) {
  }
  return left == 1;
}

/// Makes the `nth` question from now (1 is the next) answer yes, once. 0 turns that off.
/// Returns what was left of the previous count, so 0 if its fault happened.
inline long inject_fault(long nth) {
  return fault_countdown.exchange(nth);
}

}  // namespace nightglass
