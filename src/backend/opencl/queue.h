#pragma once

#include <optional>

#include "backend/opencl/host_buffer.h"
#include "backend/opencl/stream.h"

namespace nightglass::opencl {

/// It is timed by the host's clock, since a queue that can time its commands is slower at all of them.
class StreamQueue final : public Queue {
 public:
  static std::size_t detection_bytes(const Traits& traits, std::span<const DeviceHead> heads, int batch);
  static Stream& stream_of(Queue& queue) { return static_cast<StreamQueue&>(queue).stream_; }

  explicit StreamQueue(const Accelerator& accelerator);

  void sample(std::span<Upload* const> uploads, const DeviceTensor& input) override;
  void replay(int /*key*/, FunctionRef<void()> launches) override { stream_.take_turn(launches); }
  // OpenCL leaves it undefined what happens to a buffer that two queues change at once.
  void settle() override { stream_.finish(); }
  void detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) override;
  void read(Address from, std::span<std::byte> to) override { stream_.read(from, to); }

 private:
  /// Does the first of the jobs, and returns how many.
  std::size_t search(const DetectionPlan& plan, int first_image, std::span<DetectionJob* const> jobs);
  /// Appends the hits of one launch, and returns whether there are more. Up to `usual` of them take a single read.
  bool collect(Address report, std::size_t usual, int classes, std::span<DetectionJob* const> jobs);

  std::optional<HostBuffer> report_;  // from the first search on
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
