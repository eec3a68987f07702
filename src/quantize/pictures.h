#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/output.h"
#include "media/frame.h"
#include "nightglass/model_info.h"
#include "nightglass/quantize.h"

namespace nightglass::calibration {

/// The pictures that a calibration runs on, each as the network gets it.
struct Pictures {
  std::vector<Image> images{};
  std::vector<std::string> warnings{};
};

/// Folders and lists become the files in them, and all are added to `inputs`. Throws if one is missing, or is live.
std::vector<ImageInput> list_pictures(std::span<const ImageInput> given, ProtectedInputs& inputs);

/// Of many pictures or frames it takes a bounded number, evenly spread. A file that cannot be decoded is left out with
/// a warning. Throws InputError if that leaves nothing to go by.
Pictures read_pictures(std::span<const ImageInput> listed, const Shape& input, Fit fit, const QuantizeOptions& options);

/// `count` of the numbers below `total`, evenly spread, or all of them.
std::vector<std::size_t> spread(std::size_t total, std::size_t count);

}  // namespace nightglass::calibration
