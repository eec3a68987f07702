#pragma once

#include "command/commands.h"
#include "nightglass/dataset.h"

namespace nightglass::compat {

/// What `detector map` prints, which training repeats at each evaluation.
void print_map_heading(const ModelInfo& model);
void print_map(const Evaluation& evaluation, const Options& options, double seconds);

/// `detector map` for a model that is loaded.
Evaluation evaluate_and_print(const Options& options, const Model& model);

}  // namespace nightglass::compat
