#pragma once

#include <string>

#include "eval/evaluate.h"

namespace nightglass {

/// All that the report's scripts show, pictures included, as JSON. It has a bounded number of images.
std::string report_data(const EvalSet& set, const ModelInfo& model, const EvaluateOptions& options,
                        const Evaluation& evaluation);

}  // namespace nightglass
