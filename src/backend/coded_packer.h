#pragma once

#include <cstddef>
#include <variant>

#include "backend/frame_packer.h"
#include "ops/jpeg_index.h"
#include "ops/yuv.h"

// For frames whose pixels a device computes. It computes only those that the resize reads, so an upload's buffer of a
// fixed size serves large pictures too. As with a FramePacker, the host fills a `buffer`, and the results describe a
// copy of that at `destination`.
namespace nightglass {

struct PackedGrid {
  ops::PixelGrid grid;  ///< Of the stored picture.
  DeviceFrame frame;    ///< Upright.
};

/// What `pack_grid` writes. A multiple of the alignment.
std::size_t packed_grid_bytes(const Shape& input);
/// Writes a frame's taps and grid. The device is to put the grid's pixels at `pixels`, interleaved and with no gaps.
PackedGrid pack_grid(const Frame& frame, Turn turn, std::byte* buffer, const std::byte* destination,
                     const std::byte* pixels);

/// The parts of an upload's buffer for a coded picture.
class CodedPacker {
 public:
  CodedPacker(const CodedPicture& picture, const Shape& input);

  /// The start of the buffer, which the host writes. Both are multiples of the alignment.
  std::size_t sent_bytes() const { return sent_bytes_; }
  std::size_t bytes() const { return bytes_; }

  struct Packed {
    DeviceFrame frame;
    std::variant<ops::JpegJob, ops::YuvJob> job;
  };
  /// The frame is of this picture and input.
  Packed pack(const Frame& frame, std::byte* buffer, std::byte* destination) const;

 private:
  /// Returns the offset of a further part.
  std::size_t add(std::size_t bytes);
  ops::JpegJob pack_scan(const JpegScan& scan, std::byte* buffer, std::byte* destination) const;
  ops::YuvJob pack_planes(const YuvPlanes& yuv, std::span<const int> rows, std::byte* buffer,
                          const std::byte* destination) const;

  const CodedPicture& picture_;
  std::size_t bytes_ = 0;
  std::size_t sent_bytes_ = 0;
  std::size_t pixels_ = 0;
  struct {
    std::size_t format, interval_ends, words, lookup, starts, dcs, is_indexed;
  } jpeg_{};
  struct {
    std::size_t chroma_rows, luma, chroma;
    int pitch;
  } yuv_{};
};

}  // namespace nightglass
