#include "backend/cuda/upload.h"

#include <algorithm>

#include "backend/coded_packer.h"
#include "base/errors.h"

namespace nightglass::cuda {

std::size_t FrameUpload::capacity(const Shape& input, Use use) {
  return FramePacker::capacity(input, use) + packed_grid_bytes(input);
}

bool FrameUpload::can_decode(const CodedPicture& picture, const Shape& input, Use use) {
  return (input.channels == 1 || input.channels == 3) && CodedPacker(picture, input).bytes() <= capacity(input, use);
}

FrameUpload::FrameUpload(const Gpu& gpu, const Shape& input, Use use, int threads)
    : input_(input),
      capacity_(capacity(input, use)),
      threads_(threads),
      packer_(input, use, threads),
      memory_(allocate_on_device(gpu, capacity_)),
      arrived_(make_event(gpu, cudaEventDisableTiming)),
      stream_(gpu) {}

void FrameUpload::start(const Frame& frame) {
  // A call that failed may have left copies that read the staging buffer.
  if (!jpeg_) stream_.finish();
  jpeg_.reset();
  constexpr int kAmpleCores = 8;
  lacks_cores_ = threads_ < kAmpleCores && packer_.is_crowded(frame);
  if (frame.coded != nullptr) return send_coded(frame);
  const Gpu::Scope scope(stream_.gpu());
  frame.on_device ? read_in_place(frame) : send_pixels(frame);
  stream_.signal(arrived_);
}

DeviceFrame FrameUpload::deliver_to(const Stream& stream) const {
  if (!jpeg_) stream.await(arrived_);
  return frame_;
}

/// Sends each piece while it packs the next.
void FrameUpload::send_pixels(const Frame& frame) {
  frame_ = packer_.pack(frame, staging(capacity_), memory(),
                        [&](std::size_t offset, std::size_t bytes) { send(offset, bytes); });
}

void FrameUpload::send_coded(const Frame& frame) {
  const CodedPacker packer(*frame.coded, input_);
  const std::size_t bytes = packer.sent_bytes();
  std::byte* staged = staging(bytes);
  const CodedPacker::Packed packed = packer.pack(frame, staged, memory());
  frame_ = packed.frame;
  if (const auto* job = std::get_if<ops::JpegJob>(&packed.job)) {
    const auto tiling = ops::JpegTiling::of(std::get<JpegScan>(frame.coded->content).format);
    jpeg_ = {staged, memory(), bytes, *job, tiling, new (staged + bytes) bool(false)};
    return;
  }
  const Gpu::Scope scope(stream_.gpu());
  send(0, bytes);
  launch_convert(stream_, std::get<ops::YuvJob>(packed.job));
  stream_.signal(arrived_);
}

/// Only the taps travel.
void FrameUpload::read_in_place(const Frame& frame) {
  const ImageView& view = *frame.on_device;
  const ops::Pixels image{static_cast<const std::byte*>(view.data), frame.pixels.size, view.channels, view.sample,
                          *view.strides};
  const std::size_t bytes = packed_grid_bytes(input_);
  std::byte* staged = staging(bytes);
  if (view.sample == Sample::float32) {
    // Before the batch, where such values could overflow and be blamed on the precision.
    auto* outlier = new (staged + bytes) float(0);
    launch_find_outlier(stream_, image, outlier);
    stream_.finish();
    if (ops::is_near_unit_range(*outlier) == 0) throw ArgumentError(explain_pixel_value("the image", *outlier));
  }
  if (frame.pixels.data != nullptr) {
    std::ranges::copy(frame.columns, std::ranges::copy(frame.rows, reinterpret_cast<ops::Tap*>(staged)).out);
    const auto* taps = reinterpret_cast<const ops::Tap*>(memory());
    frame_ = {frame.pixels, taps, taps + frame.rows.size(), frame.round_to_byte};
    return send(0, bytes);
  }
  const PackedGrid packed = pack_grid(frame, {}, staged, memory(), memory() + bytes);
  frame_ = packed.frame;
  send(0, bytes);
  launch_convert(stream_, {image, view.bgr, packed.grid, frame.pixels.channels, memory() + bytes});
}

/// Locking pages is slow, so it starts small and grows in few steps.
std::byte* FrameUpload::staging(std::size_t bytes) {
  constexpr std::size_t kLeastBytes = 256 << 10;
  constexpr std::size_t kResultBytes = 64;
  if (bytes > staging_bytes_) {
    std::size_t larger = kLeastBytes;
    while (larger < bytes + kResultBytes) larger *= 4;
    larger = std::min(larger, capacity_ + kResultBytes);
    staging_ = allocate_on_host(stream_.gpu(), larger);
    staging_bytes_ = larger - kResultBytes;
  }
  return static_cast<std::byte*>(staging_.get());
}

void FrameUpload::send(std::size_t offset, std::size_t bytes) const {
  stream_.copy(memory() + offset, static_cast<const std::byte*>(staging_.get()) + offset, bytes,
               cudaMemcpyHostToDevice);
}

}  // namespace nightglass::cuda
