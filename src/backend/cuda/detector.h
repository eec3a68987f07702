#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/frames.h"

namespace nightglass::cuda {

/// The host's side of decoding and suppression.
///
/// The scratch memory holds every candidate that one image can have, and the images of a batch share it equally. That
/// is nearly always ample, and takes one wait. An image that outgrows its share is searched again, alone.
class Detector {
 public:
  static std::size_t scratch_bytes(std::span<const DeviceHead> heads, int batch);

  Detector(const Gpu& gpu, int batch);

  void detect(const Stream& stream, const DetectionPlan& plan, std::span<DetectionJob* const> jobs);

 private:
  /// Returns how it laid out the results.
  Search search(const Stream& stream, const DetectionPlan& plan, std::span<DetectionJob* const> jobs, int first_image);
  void make_room(std::size_t hits);

  const Gpu& gpu_;
  std::vector<SearchedHead> heads_;
  HostMemory results_;  // kImagesPerLaunch tallies, then hits
  std::size_t hit_room_ = 0;
};

}  // namespace nightglass::cuda
