#pragma once

#include "backend/nms.h"

namespace nightglass {

/// Combined NMS step by step, as it is defined: what the tuned runners are tested against.
class ReferenceNmsRunner final : public HostNmsRunner {
 public:
  void run_from_host(const ops::NmsJob& job, int threads) const override;
};

}  // namespace nightglass
