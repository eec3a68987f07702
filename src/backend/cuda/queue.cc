#include "backend/cuda/queue.h"

#include <algorithm>
#include <array>

#include "backend/cuda/tensors.h"

namespace nightglass::cuda {

FrameUpload::FrameUpload(const Gpu& gpu, const Shape& input, Use use, int threads)
    : packer_(input, use, threads),
      staging_(allocate_on_host(gpu, FramePacker::capacity(input, use))),
      memory_(allocate_on_device(gpu, FramePacker::capacity(input, use))),
      arrived_(make_event(gpu, cudaEventDisableTiming)),
      stream_(gpu) {}

void FrameUpload::start(const Frame& frame) {
  const Gpu::Scope scope(stream_.gpu());
  stream_.finish();  // A call that failed may have left copies that read the staging buffer.
  auto* staging = static_cast<std::byte*>(staging_.get());
  auto* memory = static_cast<std::byte*>(memory_.get());
  frame_ = packer_.pack(frame, staging, memory, [&](std::size_t offset, std::size_t bytes) {
    stream_.copy(memory + offset, staging + offset, bytes, cudaMemcpyHostToDevice);
  });
  stream_.signal(arrived_);
}

DeviceFrame FrameUpload::deliver_to(const Stream& stream) const {
  stream.await(arrived_);
  return frame_;
}

StreamQueue::StreamQueue(const Gpu& gpu, int batch)
    : detector_(gpu, batch),
      began_(make_event(gpu, cudaEventDefault)),
      ended_(make_event(gpu, cudaEventDefault)),
      stream_(gpu) {}

void StreamQueue::sample(std::span<Upload* const> uploads, const DeviceTensor& input) {
  const Gpu::Scope scope(stream_.gpu());
  std::array<DeviceFrame, kImagesPerLaunch> frames;
  for (std::size_t first = 0; first < uploads.size(); first += frames.size()) {
    const std::size_t count = std::min(frames.size(), uploads.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      frames[i] = static_cast<const FrameUpload*>(uploads[first + i])->deliver_to(stream_);
    }
    launch_sample(stream_, std::span(frames).first(count), storage_of(input), static_cast<int>(first));
  }
}

void StreamQueue::replay(int key, FunctionRef<void()> launches) {
  auto found = recordings_.find(key);
  if (found == recordings_.end()) {
    Recording recording = stream_.record(launches);
    if (!recording) return launches();
    found = recordings_.emplace(key, std::move(recording)).first;
  }
  stream_.play(found->second);
}

void StreamQueue::detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) {
  const Gpu::Scope scope(stream_.gpu());
  detector_.detect(stream_, plan, jobs);
}

void StreamQueue::read(Address from, std::span<std::byte> to) {
  const Gpu::Scope scope(stream_.gpu());
  stream_.copy(to.data(), from.as<std::byte>(), to.size(), cudaMemcpyDeviceToHost);
  stream_.finish();
}

double StreamQueue::time(FunctionRef<void()> launches) {
  const Gpu::Scope scope(stream_.gpu());
  stream_.signal(began_);
  launches();
  stream_.signal(ended_);
  stream_.finish();
  float milliseconds = 0;
  stream_.gpu().check("read a timer", [&] { return cudaEventElapsedTime(&milliseconds, began_.get(), ended_.get()); });
  return milliseconds;
}

}  // namespace nightglass::cuda
