#pragma once

#include "backend/nms.h"
#include "base/os.h"

namespace nightglass::cpu {

/// Visits the candidates of all classes together, best first, and stops when the rows are full. So it ranks only the
/// best few, and its time is that of reading the scores once.
class CpuNmsRunner final : public HostNmsRunner {
 public:
  void run_from_host(const ops::NmsJob& job, int threads) const override;

 private:
  int cores_ = os::usable_cores();
};

}  // namespace nightglass::cpu
