#pragma once

#include <map>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/frames.h"

namespace nightglass::cuda {

/// A stream, with a CUDA graph for each key that it has replayed.
class StreamQueue : public Queue {
 public:
  static std::size_t detection_bytes(std::span<const DeviceHead> heads, int batch);

  StreamQueue(const Gpu& gpu, int batch);

  void sample(std::span<Upload* const> uploads, const DeviceTensor& input) override;
  void replay(int key, FunctionRef<void()> launches) override;
  void detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) override;
  void read(Address from, std::span<std::byte> to) override;
  double time(FunctionRef<void()> launches) override;

  /// Where launches go now.
  virtual const Stream& stream() const { return stream_; }

 private:
  /// Decodes and suppresses, and returns how it laid out the results.
  Search search(const DetectionPlan& plan, std::span<DetectionJob* const> jobs, int first_image);
  void make_room(std::size_t hits);
  void wait_asleep_if_needed() const;

  std::map<int, Recording> recordings_;
  std::vector<SearchedHead> heads_;
  HostMemory results_;  // kImagesPerLaunch tallies, then hits
  std::size_t hit_room_ = 0;
  Event began_;
  Event ended_;
  Event wakes_;
  bool lacks_cores_ = false;  // as the batch's last caller found it
  Stream stream_;
};

/// Kernels are only ever given their own device's queues.
inline const Stream& stream_of(const Queue& queue) {
  return static_cast<const StreamQueue&>(queue).stream();
}

}  // namespace nightglass::cuda
