#include "backend/cuda/upload.h"

namespace nightglass::cuda {
namespace {

/// Starting a copy costs about as much as packing 50 KB, and the last piece's travel is not hidden.
constexpr std::size_t kPieceBytes = 512 << 10;

}  // namespace

FrameUpload::FrameUpload(const Card& card, const Shape& input)
    : packer_(input),
      staging_(allocate_on_host(card, FramePacker::capacity(input))),
      memory_(allocate_on_device(card, FramePacker::capacity(input))),
      arrived_(make_event(card, cudaEventDisableTiming)),
      stream_(card) {}

void FrameUpload::start(const Frame& frame) {
  const Card::Scope scope(stream_.card());
  stream_.finish();  // A call that failed may have left copies that read the staging buffer.
  auto* staging = static_cast<std::byte*>(staging_.get());
  auto* memory = static_cast<std::byte*>(memory_.get());
  std::size_t sent = 0;
  std::size_t packed = 0;
  const auto send = [&] {
    stream_.copy(memory + sent, staging + sent, packed - sent, cudaMemcpyHostToDevice);
    sent = packed;
  };
  frame_ = packer_.pack(frame, staging, memory, [&](std::size_t ready) {
    packed = ready;
    if (packed - sent >= kPieceBytes) send();
  });
  if (packed > sent) send();
  stream_.signal(arrived_);
}

DeviceFrame FrameUpload::deliver_to(const Stream& stream) const {
  stream.await(arrived_);
  return frame_;
}

}  // namespace nightglass::cuda
