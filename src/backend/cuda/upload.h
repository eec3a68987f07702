#pragma once

#include <optional>

#include "backend/backend.h"
#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/pictures.h"
#include "backend/frame_packer.h"

namespace nightglass::cuda {

/// Brings a frame into a buffer of a fixed size on the GPU, by way of page-locked memory.
class FrameUpload final : public Upload {
 public:
  /// Of that buffer.
  static std::size_t capacity(const Shape& input, Use use);
  static bool can_decode(const CodedPicture& picture, const Shape& input, Use use);

  FrameUpload(const Gpu& gpu, const Shape& input, Use use, int threads);

  void start(const Frame& frame) override;
  bool failed_to_decode() const override { return jpeg_ && *jpeg_->failed; }

  /// Makes `stream` wait for the frame, unless that is a `jpeg`.
  DeviceFrame deliver_to(const Stream& stream) const;
  /// What the batch has to decode first, if anything. Pictures are decoded together, since each takes long but little
  /// of the GPU.
  const std::optional<StagedJpeg>& jpeg() const { return jpeg_; }
  /// Whether the frame's caller has others beside it that need every core.
  bool lacks_cores() const { return lacks_cores_; }

 private:
  void send_pixels(const Frame& frame);
  void send_coded(const Frame& frame);
  void read_in_place(const Frame& frame);

  /// Room for at least `bytes`, and for a result after them.
  std::byte* staging(std::size_t bytes);
  std::byte* memory() const { return static_cast<std::byte*>(memory_.get()); }
  void send(std::size_t offset, std::size_t bytes) const;

  Shape input_;
  std::size_t capacity_;
  int threads_;
  FramePacker packer_;
  DeviceFrame frame_;
  std::optional<StagedJpeg> jpeg_;
  bool lacks_cores_ = false;
  HostMemory staging_;
  std::size_t staging_bytes_ = 0;
  DeviceMemory memory_;
  Event arrived_;
  Stream stream_;
};

}  // namespace nightglass::cuda
