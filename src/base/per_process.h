#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "base/os.h"

namespace nightglass {

/// A `T` that is made on first use, and made anew in the child of a fork.
///
/// A child inherits locks that other threads held and records of threads that it does not have, so it must neither use
/// nor destroy the parent's object.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (Entry* entry = entry_.load(); is_ours(entry)) delete entry;
  }

  /// `args` are for T's constructor. Any thread may call this.
  template <class... Args>
  T& get(const Args&... args) const {
    Entry* entry = entry_.load(std::memory_order_acquire);
    if (is_ours(entry)) return entry->value;
    std::unique_ptr<Entry> fresh(new Entry{os::fork_generation(), entry, T(args...)});
    return entry_.compare_exchange_strong(entry, fresh.get()) ? fresh.release()->value : entry->value;
  }

 private:
  struct Entry {
    unsigned generation;
    const Entry* inherited;  // keeps the parent's from counting as a leak
    T value;
  };

  static bool is_ours(const Entry* entry) { return entry != nullptr && entry->generation == os::fork_generation(); }

  mutable std::atomic<Entry*> entry_{nullptr};
};

/// The process's one `T`. It is never destroyed, because threads may still be at work when the process exits.
template <class T, class... Args>
T& process_singleton(const Args&... args) {
  static const auto* const kInstance = new PerProcess<T>;
  return kInstance->get(args...);
}

}  // namespace nightglass
