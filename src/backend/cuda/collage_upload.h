#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/gpu.h"

namespace nightglass::cuda {

/// The GPU outlives it.
std::unique_ptr<CollageUpload> make_collage_upload(const Gpu& gpu, const CollageRoom& room, int threads);

}  // namespace nightglass::cuda
