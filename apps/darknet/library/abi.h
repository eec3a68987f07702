#pragma once

#include <array>
#include <cstddef>

#include "nightglass/detection.h"

// The structures that Darknet's clients declare for themselves. No field may move.
namespace nightglass::compat::abi {

/// Planar floats from 0 to 1.
struct Image {
  int width = 0;
  int height = 0;
  int channels = 0;
  float* data = nullptr;
};

struct Metadata {
  int classes = 0;
  char** names = nullptr;
};

/// AlexeyAB's newest form. It grew at its end, so an older client's is the start of it.
struct Detection {
  CenterBox box{};
  int classes = 0;
  int best_class = 0;
  float* scores = nullptr;
  float* mask = nullptr;
  float objectness = 0;
  int sort_class = 0;
  float* uncertainty = nullptr;
  int points = 0;
  float* embeddings = nullptr;
  int embedding_size = 0;
  float similarity = 0;
  int track_id = 0;
};

enum class NmsKind : int { plain, greedy, diou, corners };

struct DetectionList {
  int count = 0;
  void* detections = nullptr;
};

/// `bbox_t`: the top left corner and the size, in pixels.
struct PixelBox {
  unsigned left = 0;
  unsigned top = 0;
  unsigned width = 0;
  unsigned height = 0;
  float score = 0;
  unsigned class_id = 0;
  unsigned track_id = 0;
  unsigned frames = 0;
  std::array<float, 3> position{};
};

using PixelBoxes = std::array<PixelBox, 1000>;

static_assert(sizeof(void*) != 8 || (sizeof(Image) == 24 && sizeof(Detection) == 88 && sizeof(PixelBoxes) == 44'000));

/// All that differs between the libraries. Their clients make the same calls, so it cannot be found out at run time.
struct Generation {
  std::size_t detection_bytes = sizeof(Detection);
  /// pjreddie's Darknet always letterboxes, and gives the boxes of a `[region]` head their true objectness.
  bool pjreddie = false;
  /// hank-ai's has a float for its own sorting after `sort_class`, which moves the rest back by so many bytes.
  std::size_t gap_bytes = 0;
  /// Whether `best_class` is set for every kind of head, and not only for `[region]`.
  bool has_best_class = false;

  std::size_t stride() const { return detection_bytes + gap_bytes; }
};

extern const Generation kGeneration;

}  // namespace nightglass::compat::abi
