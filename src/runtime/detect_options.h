#pragma once

#include <vector>

#include "nightglass/model.h"

// The parts of detection that work on whole results: tiles and filters.
namespace nightglass {

/// Whether each of the model's classes is wanted. Empty if all are. Throws ArgumentError for one that it lacks.
std::vector<bool> chosen_classes(const ModelInfo& model, const std::vector<ClassChoice>& classes);

/// Keeps the better of two boxes that overlap, whatever their classes. They come best first, and stay so.
void suppress_across_classes(std::vector<Detection>& found, Size image, float nms, float distance_power);

/// What `Model::detect` does for `options.tile`.
std::vector<Detection> detect_in_tiles(const Model& model, const ImageView& image, const DetectOptions& options);

}  // namespace nightglass
