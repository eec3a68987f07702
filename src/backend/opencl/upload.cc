#include "backend/opencl/upload.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"

namespace nightglass::opencl {
namespace {

constexpr double kSampleEffort = 100;

std::size_t staging_bytes(const Accelerator& accelerator, const Shape& input, Use use) {
  const std::size_t bytes = FramePacker::capacity(input, use);
  const std::size_t most = std::min<std::size_t>(accelerator.traits().bank_bytes, INT32_MAX);
  if (bytes <= most) return bytes;
  fail<MemoryError>("a frame needs {} in one piece, but {} takes at most {}. Use a smaller size, or another device",
                    describe_bytes(bytes), accelerator.id(), describe_bytes(most));
}

}  // namespace

FrameUpload::FrameUpload(const Accelerator& accelerator, const Shape& input, Use use)
    : accelerator_(accelerator),
      packer_(input, use),
      staging_(accelerator, staging_bytes(accelerator, input, use), CL_MEM_READ_ONLY) {
  if (!accelerator.traits().shares_host_memory) copy_.emplace(accelerator, staging_.map().size(), CL_MEM_READ_ONLY);
}

void FrameUpload::start(const Frame& frame) {
  wait_for(accelerator_, std::move(arrival_));  // A frame that was never sampled may still be on its way.
  std::byte* const bytes = staging_.map().data();
  // One transfer for all pieces, since each call to the driver holds up the thread that is launching a batch.
  std::size_t packed_bytes = 0;
  const DeviceFrame packed =
      packer_.pack(frame, bytes, bytes, [&](std::size_t offset, std::size_t count) { packed_bytes = offset + count; });
  const Strides& strides = packed.pixels.strides;
  picture_ = {.first_column_tap = static_cast<int>(packed.columns - packed.rows),
              .first_sample = static_cast<int>(packed.pixels.data - bytes),
              .row_stride = static_cast<int>(strides.row),
              .pixel_stride = static_cast<int>(strides.pixel),
              .channel_stride = static_cast<int>(strides.channel),
              .sample = packed.pixels.sample,
              .white = ops::white_level(packed.pixels.sample),
              .round_to_byte = packed.round_to_byte};
  if (copy_) return send(static_cast<cl_mem>(copy_->handle()), {bytes, packed_bytes});
  staging_.unmap();
}

void FrameUpload::send(cl_mem to, std::span<const std::byte> packed) {
  constexpr const char* kAction = "write to the device";
  cl_event arrival = nullptr;
  check(accelerator_.id(), kAction, [&] {
    return cl().clEnqueueWriteBuffer(accelerator_.transfers(), to, CL_FALSE, 0, packed.size(), packed.data(), 0,
                                     nullptr, &arrival);
  });
  arrival_.reset(arrival);
  check(accelerator_.id(), kAction, [&] { return cl().clFlush(accelerator_.transfers()); });
}

void FrameUpload::sample(Stream& stream, const ClKernel& compiled, const DeviceTensor& input, int image) {
  const Address frame = copy_ ? Address{&*copy_} : staging_.address();
  const Shape& shape = input.layout.shape;
  stream.launch(compiled, grid_of(accelerator_, pixels(shape), kSampleEffort * shape.channels),
                {picture_, frame, input, image}, arrival_.get());
  arrival_.reset();
}

}  // namespace nightglass::opencl
