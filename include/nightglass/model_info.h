#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "nightglass/tensor.h"

namespace nightglass {

/// The extent of one image's tensor.
struct Shape {
  int channels = 0;
  int height = 0;
  int width = 0;

  bool operator==(const Shape&) const = default;
};

/// A section of the cfg. Layers are numbered from 0, as in Darknet.
struct LayerInfo {
  std::string section{};  ///< "convolutional", "route", ...
  std::string details{};  ///< Its main settings in a few words.
  Shape output{};
  double bflops = 0;
};

struct ModelInfo {
  std::string name{};               ///< Of the folder or the cfg.
  std::filesystem::path cfg{};      ///< Empty for an embedded model.
  std::filesystem::path weights{};  ///< Empty if embedded, generated or not found.
  std::filesystem::path names_file{};
  bool seeded_weights = false;
  std::vector<std::string> warnings{};  ///< What looks wrong in the files, with file and line.

  Shape input{};
  std::vector<LayerInfo> layers{};
  double bflops = 0;
  bool detector = false;  ///< It has detection heads.
  std::vector<std::string> names{};
  bool letterbox = false;
  float nms_distance_power = 0;  ///< The cfg's `nms_kind`, as `SuppressOptions` takes it.

  std::string device{};  ///< What "auto" came to: "cpu", "cuda:0".
  std::string device_description{};
  std::string precision{};
  int threads = 0;
  int max_contexts = 0;
  int max_batch = 0;

  // Bytes on the device. One caller needs the first two; further contexts are made only when callers overlap.
  std::size_t weights_bytes = 0;
  std::size_t context_bytes = 0;
  std::size_t max_bytes = 0;  ///< The most it will ever hold, under any load.

  // In int8.
  std::filesystem::path calibration{};  ///< Empty if it is made up.
  bool made_up_calibration = false;
  double int8_share = 0;  ///< Of the convolutions' arithmetic, from 0 to 1.
};

/// One kernel of the compiled network. Fusion makes one step of several layers.
struct StepTiming {
  int layer = 0;
  std::string kernel{};
  Shape output{};
  double bflops = 0;  ///< For the whole batch.
  double milliseconds = 0;
};

struct Timing {
  std::vector<double> milliseconds{};  ///< Of each run.
  std::vector<StepTiming> steps{};     ///< Medians, if a profile was asked for.
  std::vector<Tensor> outputs{};       ///< What the timed runs computed, so that it can be checked.
};

}  // namespace nightglass
