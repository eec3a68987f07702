#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nightglass/export.h"
#include "nightglass/image.h"
#include "nightglass/pipeline.h"

// Makes the calibration that precision int8 needs.
namespace nightglass {

/// A `Progress` that is also told what the pass does, as in "Finding the ranges".
using QuantizeProgress = std::function<void(const std::string& pass, std::size_t done, std::size_t total)>;

struct QuantizeOptions {
  std::filesystem::path weights{};  ///< Found beside the cfg if empty.
  std::filesystem::path names{};    ///< Found beside the cfg if empty.
  std::optional<Size> size{};       ///< Replaces the cfg's width and height.
  std::filesystem::path data{};     ///< Labelled images, as `evaluate` takes them, for the scores before and after.
  std::optional<bool> letterbox{};  ///< The cfg's `letter_box` unless set.
  float tolerance = 0.05F;          ///< Layers stay in float until `CalibrationFile::error` is at most this.
  int threads = 0;                  ///< 0 for all that the process may use.
  ReadOptions read{};
  QuantizeProgress progress{};
};

struct CalibrationFile {
  std::filesystem::path path{};
  std::size_t images = 0;           ///< Those that were used. Of many, that is a selection.
  std::vector<int> int8_layers{};   ///< The convolutions that multiply in int8.
  std::vector<int> float_layers{};  ///< Those that would lose too much. Grouped ones are in neither list.
  double int8_share = 0;            ///< Of the convolutions' arithmetic, from 0 to 1.
  double error = 0;                 ///< How far int8 moves the scores and boxes, relative to their size.
  bool detector = false;
  /// With `data`: Darknet's mAP at an overlap of 0.5, or a classifier's top-1, in fp32 and in int8.
  std::optional<double> score_before{}, score_after{};
  std::vector<std::string> warnings{};
};

/// Calibrates `model`, which is what `Model::load` takes, on pictures like those that it will see. They need no labels.
/// A path may also be a folder, a list file, a video file, or a dataset's file, which stands for its training images.
///
/// Without `output`, the file goes beside the weights, where `Model::load` finds it. It appears whole or not at all.
NIGHTGLASS_API CalibrationFile quantize(const std::filesystem::path& model, std::span<const ImageInput> images,
                                        const std::filesystem::path& output = {}, const QuantizeOptions& options = {});

}  // namespace nightglass
