#pragma once

#include "backend/host.h"
#include "base/thread_pool.h"

namespace nightglass::cpu {

class CpuQueue final : public HostQueue {
 public:
  explicit CpuQueue(int threads) : pool_(threads) {}

  void sample(std::span<Upload* const> uploads, const DeviceTensor& input) override;
  void replay(int /*key*/, FunctionRef<void()> launches) override { pool_.session(launches); }
  void read(Address from, std::span<std::byte> to) override;
  double time(FunctionRef<void()> launches) override {
    return HostQueue::time([&] { pool_.session(launches); });
  }

  friend ThreadPool& pool_of(Queue& queue);

 private:
  ThreadPool pool_;
};

inline ThreadPool& pool_of(Queue& queue) {
  return static_cast<CpuQueue&>(queue).pool_;
}

}  // namespace nightglass::cpu
