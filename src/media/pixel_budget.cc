#include "media/pixel_budget.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "base/os.h"
#include "base/per_process.h"

namespace nightglass {
namespace {

/// Twenty photos of 12 megapixels, which keeps as many cores busy.
constexpr std::size_t kMostDecodedBytes = std::size_t{768} << 20;

struct Budget {
  std::size_t capacity;
  std::size_t used = 0;
  std::uint64_t tickets = 0;
  std::uint64_t served = 0;
  std::mutex mutex{};
  std::condition_variable changed{};
};

struct Budgets {
  std::size_t decoded_bytes = std::min<std::size_t>(kMostDecodedBytes, os::memory_status().total / 8);
  std::array<Budget, 2> by_kind{Budget{decoded_bytes / 3}, Budget{decoded_bytes}};
};

Budget& budget_of(PixelLease::Kind kind) {
  return process_singleton<Budgets>().by_kind[static_cast<int>(kind)];
}

}  // namespace

void PixelLease::reserve(std::size_t bytes) {
  Budget& budget = budget_of(kind_);
  std::unique_lock lock(budget.mutex);
  const std::uint64_t ticket = budget.tickets++;
  bytes_ = std::min(bytes, budget.capacity);
  budget.changed.wait(lock, [&] { return budget.served == ticket && budget.used + bytes_ <= budget.capacity; });
  budget.used += bytes_;
  ++budget.served;
  budget.changed.notify_all();
}

PixelLease::~PixelLease() {
  if (bytes_ == 0) return;
  Budget& budget = budget_of(kind_);
  const std::lock_guard lock(budget.mutex);
  budget.used -= bytes_;
  budget.changed.notify_all();
}

}  // namespace nightglass
