#pragma once

#include <optional>

#include "backend/frame_packer.h"
#include "backend/opencl/host_buffer.h"
#include "backend/opencl/stream.h"

namespace nightglass::opencl {

/// A frame is packed straight into memory that the driver owns. A device that shares the host's memory reads it there.
/// To others it travels at once, while earlier batches run.
class FrameUpload final : public Upload {
 public:
  FrameUpload(const Accelerator& accelerator, const Shape& input, Use use);

  void start(const Frame& frame) override;
  void sample(Stream& stream, const ClKernel& compiled, const DeviceTensor& input, int image);

 private:
  void send(cl_mem to, std::span<const std::byte> packed);

  const Accelerator& accelerator_;
  FramePacker packer_;
  std::optional<BankedBuffer> copy_;
  HostBuffer staging_;       // after the copy, so that the transfer ends before either goes
  Owned<cl_event> arrival_;  // until a stream has been told to wait for it
  Picture picture_;
};

}  // namespace nightglass::opencl
