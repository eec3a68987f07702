#include "backend/cuda/packing.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace nightglass::cuda {
namespace {

std::size_t tap_bytes(const Shape& input) {
  return round_up(sizeof(ops::Tap) * (input.height + input.width), Buffer::kAlignment);
}

std::size_t pixel_room(const Shape& input) {
  return 4 * sizeof(float) * elements(input);
}

/// Lists the sources that `taps` touch, and writes taps that refer to that list.
void renumber(std::span<const ops::Tap> taps, std::vector<int>& sources, ops::Tap* renumbered) {
  sources.clear();
  // Taps move along the image, so a source that comes again is one of the last two.
  const auto place_of = [&](int source) {
    const auto count = static_cast<int>(sources.size());
    for (int place = std::max(count - 2, 0); place < count; ++place) {
      if (sources[place] == source) return place;
    }
    sources.push_back(source);
    return count;
  };
  for (ops::Tap tap : taps) {
    if (tap.first != ops::Tap::kOutside) tap = {place_of(tap.first), place_of(tap.second), tap.weight};
    *renumbered++ = tap;
  }
}

/// The bytes that some channels of a row lie among.
struct Extent {
  std::ptrdiff_t begin = 0;  ///< From the row's first sample; negative if a stride is.
  std::ptrdiff_t bytes = 0;
};

Extent row_extent(const ops::Pixels& image, int channels) {
  const std::ptrdiff_t across = (image.size.width - 1) * image.strides.pixel;
  const std::ptrdiff_t within = (channels - 1) * image.strides.channel;
  return {std::min<std::ptrdiff_t>(across, 0) + std::min<std::ptrdiff_t>(within, 0),
          std::abs(across) + std::abs(within) + ops::sample_bytes(image.sample)};
}

template <std::size_t kBytes>
void gather_row(const ops::Pixels& image, const std::byte* row, std::span<const int> columns, std::byte* to) {
  const Strides strides = image.strides;
  const int channels = image.channels;
  for (const int column : columns) {
    const std::byte* pixel = row + column * strides.pixel;
    for (int c = 0; c < channels; ++c, to += kBytes) std::memcpy(to, pixel + c * strides.channel, kBytes);
  }
}

}  // namespace

std::size_t FramePacker::capacity(const Shape& input) {
  return tap_bytes(input) + pixel_room(input);
}

FramePacker::FramePacker(const Shape& input) : input_(input) {
  rows_.reserve(2L * input.height);
  columns_.reserve(2L * input.width);
}

DeviceFrame FramePacker::pack(const Frame& frame, std::byte* buffer, const std::byte* destination,
                              FunctionRef<void(std::size_t)> ready) {
  const ops::Pixels& image = frame.pixels;
  auto* row_taps = reinterpret_cast<ops::Tap*>(buffer);
  ops::Tap* column_taps = row_taps + input_.height;
  renumber(frame.rows, rows_, row_taps);
  std::size_t filled = tap_bytes(input_);
  const auto* sent_taps = reinterpret_cast<const ops::Tap*>(destination);
  DeviceFrame packed{image, sent_taps, sent_taps + input_.height, frame.round_to_byte};
  packed.pixels.data = destination + filled;
  packed.pixels.size.height = static_cast<int>(rows_.size());

  // A row is one run of bytes, or one for each channel if the image is planar.
  const bool planar = row_extent(image, 1).bytes * image.channels < row_extent(image, image.channels).bytes;
  const Extent run = row_extent(image, planar ? 1 : image.channels);
  const int runs = planar ? image.channels : 1;
  if (rows_.size() * runs * run.bytes <= pixel_room(input_)) {
    std::ranges::copy(frame.columns, column_taps);
    packed.pixels.data -= run.begin;
    packed.pixels.strides = {runs * run.bytes, image.strides.pixel, planar ? run.bytes : image.strides.channel};
    for (const int row : rows_) {
      const std::byte* from = image.data + row * image.strides.row + run.begin;
      for (int c = 0; c < runs; ++c, filled += run.bytes) {
        std::memcpy(buffer + filled, from + c * image.strides.channel, run.bytes);
      }
      ready(filled);
    }
  } else {
    renumber(frame.columns, columns_, column_taps);
    const std::ptrdiff_t sample = ops::sample_bytes(image.sample);
    const auto gather = sample == 1 ? gather_row<1> : sample == 2 ? gather_row<2> : gather_row<4>;
    packed.pixels.size.width = static_cast<int>(columns_.size());
    packed.pixels.strides = {packed.pixels.size.width * (image.channels * sample), image.channels * sample, sample};
    for (const int row : rows_) {
      gather(image, image.data + row * image.strides.row, columns_, buffer + filled);
      filled += packed.pixels.strides.row;
      ready(filled);
    }
  }
  ready(filled);
  return packed;
}

}  // namespace nightglass::cuda
