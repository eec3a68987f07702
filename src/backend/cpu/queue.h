#pragma once

#include "backend/host.h"
#include "base/team.h"

namespace nightglass::cpu {

class CpuQueue final : public HostQueue {
 public:
  explicit CpuQueue(int threads) : team_(threads) {}

  void sample(std::span<Upload* const> uploads, const DeviceTensor& input) override;
  void replay(int /*key*/, FunctionRef<void()> launches) override { team_.work(launches); }
  void read(Address from, std::span<std::byte> to) override;
  double time(FunctionRef<void()> launches) override {
    return HostQueue::time([&] { team_.work(launches); });
  }

  friend Team& team_of(Queue& queue);

 private:
  Team team_;
};

inline Team& team_of(Queue& queue) {
  return static_cast<CpuQueue&>(queue).team_;
}

}  // namespace nightglass::cpu
