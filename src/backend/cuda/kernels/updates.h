#pragma once

#include <span>

#include "backend/cuda/handles.h"
#include "ops/training.h"

namespace nightglass::cuda {

/// The optimiser's step on one array.
struct ArrayUpdate {
  ops::Update op;
  float* parameters[ops::kMostParameters] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
};

void launch_updates(const Stream& stream, std::span<const ArrayUpdate> updates);

}  // namespace nightglass::cuda
