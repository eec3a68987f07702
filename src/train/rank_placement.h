#pragma once

#include <string>
#include <vector>

#include "distributed/ranks.h"
#include "nightglass/trainer.h"

namespace nightglass {

/// One rank's part of its machine.
struct RankPlacement {
  std::string device{};
  int threads = 1;
  int local_size = 1;  ///< The ranks on the machine, this one included.
  std::vector<std::string> warnings{};
};

/// "cuda:0,1" and "cuda:0,cuda:1" are both two devices.
std::vector<std::string> listed_devices(const std::string& list);

/// All ranks call it together. Throws ArgumentError.
RankPlacement place_rank(Ranks& ranks, const TrainerOptions& options);

}  // namespace nightglass
