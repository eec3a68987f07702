#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/function_ref.h"
#include "base/random.h"
#include "formats/cfg.h"
#include "nightglass/detection.h"
#include "train/canvas.h"

namespace nightglass {

/// Darknet's changes to training images, as a cfg asks for them.
struct Augmentation {
  bool detector = false;
  bool flip = true;
  float hue = 0;
  float saturation = 1;
  float exposure = 1;

  // For detectors
  float jitter = 0;
  float resize = 1;
  bool letterbox = false;
  int blur = 0;
  int noise = 0;
  bool mixup = false;
  bool mosaic = false;
  bool mosaic_bound = false;
  int most_boxes = 1;
  float multi_scale = 0;  ///< The largest factor on the input's size, or 0.
  int size_step = 32;
  std::optional<Size> tile_for{};  ///< The network's usual size, if it learns from tiles and not from whole pictures.
  float least_visible = 0;         ///< The share of a box that must be left after cropping. Darknet keeps any.

  // For classifiers. Crops are lengths of the shorter side; 0 stands for Darknet's default.
  float aspect = 1;
  float angle = 0;
  int least_crop = 0;
  int most_crop = 0;

  /// Throws InputError.
  static Augmentation read(Cfg& cfg);

  /// The input's size for an iteration, counted from 0, of a run whose usual size is `usual`.
  Size size_at(std::int64_t iteration, int iterations, Size usual, std::uint64_t seed) const;
  Size largest_size(Size usual) const { return size_at(0, 0, usual, 0); }
};

struct LabelledSource {
  std::shared_ptr<const SourceImage> image;
  std::vector<Truth> truths;
};

/// A training image that is yet to be painted, with all that its collage points to.
struct Augmented {
  struct Storage {
    std::shared_ptr<const SourceImage> source{};
    std::shared_ptr<const std::vector<float>> blur_weights{};
    std::shared_ptr<const std::vector<ops::Rectangle>> sharp{};
  };

  ops::Collage collage{};
  std::array<Storage, ops::Collage::kMostPatches> storage{};
  std::vector<Truth> truths{};

  /// Paints the patches that CollagePacker would not take, and leaves in their place ones that copy the result.
  void fit_to_send();
};

/// One training image. `pick` gives the example that a number from 0 up to 1 stands for.
Augmented augment(const Augmentation& settings, Size size, const RandomStream& random,
                  FunctionRef<LabelledSource(double)> pick);

}  // namespace nightglass
