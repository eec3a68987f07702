#include "backend/cuda/upload.h"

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

}  // namespace nightglass::cuda
