#pragma once

#include "backend/cuda/card.h"
#include "backend/link.h"

namespace nightglass::cuda {

// These load NCCL, and throw DeviceError if it is absent or too old.

/// "NCCL 2.28.9". It needs no card.
std::string link_name();
std::unique_ptr<Link> make_link(const Card& card);

}  // namespace nightglass::cuda
