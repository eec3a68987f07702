#pragma once

#include <optional>

#include "backend/frame_packer.h"
#include "backend/opencl/stream.h"

namespace nightglass::opencl {

/// A frame is packed straight into memory that the driver owns. A device that shares the host's memory reads it there.
/// For others that memory is pinned, and the queue that samples the frame copies it first.
class FrameUpload final : public Upload {
 public:
  FrameUpload(const Accelerator& accelerator, const Shape& input, Use use);

  void start(const Frame& frame) override;
  void sample(Stream& stream, const ClKernel& compiled, const DeviceTensor& input, int image);

 private:
  struct Unmapper {
    const Accelerator& accelerator;
    cl_mem memory;
    void operator()(std::byte* bytes) const noexcept;
  };
  using Mapping = std::unique_ptr<std::byte, Unmapper>;

  void map();

  const Accelerator& accelerator_;
  FramePacker packer_;
  BankedBuffer staging_;
  std::optional<BankedBuffer> copy_;
  Mapping mapping_;
  std::size_t packed_bytes_ = 0;
  Picture picture_;
};

/// It is timed by the host's clock, since a queue that can time its commands is slower at all of them.
class StreamQueue final : public Queue {
 public:
  static std::size_t detection_bytes(std::span<const DeviceHead> heads);
  static Stream& stream_of(Queue& queue) { return static_cast<StreamQueue&>(queue).stream_; }

  explicit StreamQueue(const Accelerator& accelerator);

  void sample(std::span<Upload* const> uploads, const DeviceTensor& input) override;
  // OpenCL leaves it undefined what happens to a buffer that two queues change at once.
  void settle() override { stream_.finish(); }
  void detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) override;
  void read(Address from, std::span<std::byte> to) override { stream_.read(from, to); }

 private:
  void detect_in_image(const DetectionPlan& plan, int image, DetectionJob& job);
  /// Appends the hits of one launch, and returns whether there are more.
  bool collect(Address report, std::size_t room, std::vector<ops::Hit>& hits);

  const ClKernel& sample_frame_;
  const ClKernel& decode_head_;
  const ClKernel& report_winners_;
  const ClKernel& report_all_;
  Stream stream_;
};

/// How many winners a work-group may find in one launch, in a list of up to `length`.
int rounds_in_launch(const Traits& traits, std::int64_t length, int wanted);
/// The work-groups that do so.
Grid selection_grid(const Accelerator& accelerator, std::int64_t lists, std::int64_t length, int rounds);

}  // namespace nightglass::opencl
