#pragma once

#include <optional>

#include "nightglass/error.h"
#include "nightglass/ranks.h"
#include "nightglass/train.h"

namespace nightglass::cli {

/// Under mpirun, an error of `train` comes to every rank and should be printed once. So the others return nothing.
template <class Train>
std::optional<TrainResult> leaving_errors_to_rank_0(const Train& train) {
  try {
    return train();
  } catch (const RankError&) {
    throw;
  } catch (const Error&) {
    if (launched_rank() == 0) throw;
    return {};
  }
}

}  // namespace nightglass::cli
