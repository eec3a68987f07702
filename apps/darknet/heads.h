#pragma once

#include <span>
#include <string_view>

#include "nightglass/detection.h"
#include "nightglass/image.h"

namespace nightglass::compat {

/// The length of a class map. Darknet has it built in, for ImageNet's detection task.
inline constexpr int kMappedClasses = 200;

inline bool is_head(std::string_view section) {
  return section == "yolo" || section == "Gaussian_yolo" || section == "region" || section == "detection";
}

inline void scale_to_pixels(std::span<Candidate> candidates, Size image) {
  const auto width = static_cast<float>(image.width);
  const auto height = static_cast<float>(image.height);
  for (auto& [box, objectness, scores] : candidates) {
    box = {box.x * width, box.y * height, box.width * width, box.height * height};
  }
}

}  // namespace nightglass::compat
