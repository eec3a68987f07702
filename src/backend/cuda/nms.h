#pragma once

#include <memory>

#include "backend/cuda/card.h"
#include "backend/nms.h"

namespace nightglass::cuda {

/// The card outlives it.
std::unique_ptr<NmsRunner> make_nms_runner(const Card& card);

}  // namespace nightglass::cuda
