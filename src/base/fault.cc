#include "base/fault.h"

#include <atomic>

namespace nightglass {
namespace {

std::atomic<long> countdown{0};

}  // namespace

bool injected_fault() {
  long left = countdown.load(std::memory_order_relaxed);
  while (left > 0 && !countdown.compare_exchange_weak(left, left - 1, std::memory_order_relaxed)) {
  }
  return left == 1;
}

long inject_fault(long nth) {
  return countdown.exchange(nth);
}

}  // namespace nightglass
