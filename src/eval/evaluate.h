#pragma once

#include "nightglass/dataset.h"

namespace nightglass {

/// Throws ArgumentError for an option that is out of range.
void check_evaluation(const EvaluateOptions& options);

}  // namespace nightglass
