#pragma once

#include "formats/model_files.h"
#include "nightglass/model.h"

namespace nightglass {

/// `Model::load`, for a caller that holds the files already. The options' paths play no part.
Model load_found(const ModelFiles& files, const LoadOptions& options);

}  // namespace nightglass
