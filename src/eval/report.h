#pragma once

#include <filesystem>

#include "eval/evaluate.h"

// The report: one HTML file that holds its figures, pictures, style and scripts. Its first lines have a checksum of the
// rest, which tells a page that may be replaced from a person's own, or one that a person has edited.
namespace nightglass {

/// Makes the folder. Throws OutputError if the page cannot be written there, or if another file has its name.
void prepare_report(const std::filesystem::path& folder);

/// Writes index.html into `options.report`, and returns its path. It decodes the pictures that it shows again.
std::filesystem::path write_report(const EvalSet& set, const ModelInfo& model, const EvaluateOptions& options,
                                   const Evaluation& evaluation);

}  // namespace nightglass
