#pragma once

#include <span>

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/view.h"
#include "backend/frame_packer.h"
#include "ops/box.h"
#include "ops/operations.h"
#include "ops/sampling.h"

// The kernels on either side of the network: from a frame to its input, and from its heads to boxes.
namespace nightglass::cuda {

/// What differs between images travels in a launch's argument, which has room for this many.
inline constexpr int kImagesPerLaunch = 16;

/// Resizes up to kImagesPerLaunch frames into the images of `input` from `first_image` on.
void launch_sample(const Stream& stream, std::span<const DeviceFrame> frames, const Storage& input, int first_image);

/// A class of a slot whose score is above the threshold.
struct Scored {
  float score;
  int class_id;
  int slot;
};

/// The same, in its class's list.
struct Ranked {
  float score;
  int slot;
};

/// Counts for one image. They go on counting when there is no more room.
struct Tally {
  unsigned scored;
  unsigned ranked;
  unsigned kept;
  unsigned overflowed;  ///< Not 0 if an objectness in fp16 was not finite.
};

struct SearchedHead {
  ops::Head head;
  Storage input;
  const float* table = nullptr;
  int first_slot = 0;
  int slots = 0;
};

/// Detection in up to kImagesPerLaunch images. Each array has a part of the given size for each image.
struct Search {
  struct Image {
    float threshold;
    float nms;
    ops::BoxMapping to_image;
  };

  int first_image = 0;
  int image_count = 0;
  Image images[kImagesPerLaunch] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
  int classes = 0;
  float distance_power = 0;

  Tally* tallies = nullptr;
  int slots = 0;
  CenterBox* boxes = nullptr;
  std::size_t candidate_room = 0;
  Scored* scored = nullptr;
  Ranked* ranked = nullptr;

  // In host memory.
  Tally* final_tallies = nullptr;
  std::size_t hit_room = 0;
  ops::Hit* hits = nullptr;
};

/// Decodes and suppresses. An image's hits are whole only if its tally shows that there was room.
void launch_search(const Stream& stream, std::span<const SearchedHead> heads, const Search& search);

}  // namespace nightglass::cuda
