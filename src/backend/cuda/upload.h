#pragma once

#include "backend/backend.h"
#include "backend/cuda/handles.h"
#include "backend/frame_packer.h"

namespace nightglass::cuda {

/// Packs a frame into page-locked memory, and sends each piece while it packs the next.
class FrameUpload final : public Upload {
 public:
  FrameUpload(const Gpu& gpu, const Shape& input, Use use, int threads);

  void start(const Frame& frame) override;

  /// Makes `stream` wait for the frame.
  DeviceFrame deliver_to(const Stream& stream) const;

 private:
  FramePacker packer_;
  DeviceFrame frame_;
  HostMemory staging_;
  DeviceMemory memory_;
  Event arrived_;
  Stream stream_;
};

}  // namespace nightglass::cuda
