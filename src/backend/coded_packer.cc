#include "backend/coded_packer.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace nightglass {
namespace {

template <class T>
T* part_at(std::conditional_t<std::is_const_v<T>, const std::byte*, std::byte*> start, std::size_t offset) {
  return reinterpret_cast<T*>(start + offset);
}

void unstuff(std::span<const std::uint8_t> rest, std::uint8_t* to) {
  while (const auto* marker = static_cast<const std::uint8_t*>(std::memchr(rest.data(), 0xFF, rest.size()))) {
    to = std::copy(rest.data(), marker + (marker[1] == 0 ? 1 : 0), to);
    rest = rest.subspan(marker + 2 - rest.data());
  }
  std::ranges::copy(rest, to);
}

}  // namespace

std::size_t packed_grid_bytes(const Shape& input) {
  return round_up((sizeof(ops::Tap) + 2 * sizeof(int)) * (input.height + input.width), Buffer::kAlignment);
}

PackedGrid pack_grid(const Frame& frame, Turn turn, std::byte* buffer, const std::byte* destination,
                     const std::byte* pixels) {
  const ops::Pixels& image = frame.pixels;
  const std::size_t column_taps = frame.rows.size() * sizeof(ops::Tap);
  const std::size_t lists = column_taps + frame.columns.size() * sizeof(ops::Tap);
  std::vector<int> rows;
  std::vector<int> columns;
  rows.reserve(2 * frame.rows.size());
  columns.reserve(2 * frame.columns.size());
  renumber(frame.rows, rows, part_at<ops::Tap>(buffer, 0));
  renumber(frame.columns, columns, part_at<ops::Tap>(buffer, column_taps));

  const Size upright{static_cast<int>(columns.size()), static_cast<int>(rows.size())};
  const Size stored = turn.upright(upright);
  const std::ptrdiff_t sample = ops::sample_bytes(image.sample);
  Strides strides{sample * image.channels * stored.width, sample * image.channels, sample};
  if (turn.transposes) std::swap(strides.row, strides.pixel);
  const auto mirror = [&](std::vector<int>& sources, int extent, std::ptrdiff_t& stride) {
    std::ranges::reverse(sources);
    for (int& source : sources) source = extent - 1 - source;
    pixels += (std::ssize(sources) - 1) * stride;
    stride = -stride;
  };
  if (turn.mirrors_rows) mirror(rows, image.size.height, strides.row);
  if (turn.mirrors_columns) mirror(columns, image.size.width, strides.pixel);
  if (turn.transposes) std::swap(rows, columns);

  std::ranges::copy(columns, std::ranges::copy(rows, part_at<int>(buffer, lists)).out);
  const int* sent_rows = part_at<const int>(destination, lists);
  return {{sent_rows, sent_rows + rows.size(), stored},
          {{pixels, upright, image.channels, image.sample, strides},
           part_at<const ops::Tap>(destination, 0),
           part_at<const ops::Tap>(destination, column_taps),
           frame.round_to_byte}};
}

CodedPacker::CodedPacker(const CodedPicture& picture, const Shape& input) : picture_(picture) {
  const Size taps = Turn::of(picture.orientation).upright({input.width, input.height});
  const std::size_t rows = std::min(2 * taps.height, picture.size.height);
  const std::size_t columns = std::min(2 * taps.width, picture.size.width);
  add(packed_grid_bytes(input));
  if (const auto* scan = std::get_if<JpegScan>(&picture.content)) {
    jpeg_.format = add(sizeof scan->format);
    jpeg_.interval_ends = add((scan->interval_ends.size() + 1) * sizeof(std::uint32_t));
    jpeg_.words = add(scan->interval_ends.back() / 8 + ops::BitReader::kWordsAhead * sizeof(std::uint32_t));
    sent_bytes_ = bytes_;
    jpeg_.lookup = add(sizeof(ops::HuffmanLookup));
    jpeg_.starts = add(scan->format.blocks * sizeof(std::uint32_t));
    jpeg_.dcs = add(scan->format.blocks * sizeof(std::int16_t));
    jpeg_.is_indexed = add(sizeof(bool));
  } else {
    const bool halves_rows = std::get<YuvPlanes>(picture.content).halves_rows;
    yuv_.pitch = round_up(picture.size.width, 64);
    yuv_.chroma_rows = add(rows * sizeof(int));
    yuv_.luma = add(rows * yuv_.pitch);
    yuv_.chroma = add(std::min<std::size_t>(rows, ceil_div(picture.size.height, halves_rows ? 2 : 1)) * yuv_.pitch);
    sent_bytes_ = bytes_;
  }
  pixels_ = add(rows * columns * input.channels);
}

std::size_t CodedPacker::add(std::size_t bytes) {
  return std::exchange(bytes_, bytes_ + round_up(bytes, Buffer::kAlignment));
}

CodedPacker::Packed CodedPacker::pack(const Frame& frame, std::byte* buffer, std::byte* destination) const {
  const auto [grid, upright] =
      pack_grid(frame, Turn::of(picture_.orientation), buffer, destination, destination + pixels_);
  const ops::GridOutput output{grid, frame.pixels.channels, part_at<std::uint8_t>(destination, pixels_)};
  if (const auto* scan = std::get_if<JpegScan>(&picture_.content)) {
    ops::JpegJob job = pack_scan(*scan, buffer, destination);
    job.output = output;
    return {upright, job};
  }
  const int* rows = part_at<const int>(buffer, reinterpret_cast<const std::byte*>(grid.rows) - destination);
  ops::YuvJob job =
      pack_planes(std::get<YuvPlanes>(picture_.content), std::span(rows, grid.size.height), buffer, destination);
  job.output = output;
  return {upright, job};
}

ops::JpegJob CodedPacker::pack_scan(const JpegScan& scan, std::byte* buffer, std::byte* destination) const {
  std::memcpy(buffer + jpeg_.format, &scan.format, sizeof scan.format);
  *std::ranges::copy(scan.interval_ends, part_at<std::uint32_t>(buffer, jpeg_.interval_ends)).out = UINT32_MAX;
  unstuff(scan.stuffed, part_at<std::uint8_t>(buffer, jpeg_.words));
  return {.format = part_at<const ops::JpegFormat>(destination, jpeg_.format),
          .words = part_at<const std::uint32_t>(destination, jpeg_.words),
          .interval_ends = part_at<const std::uint32_t>(destination, jpeg_.interval_ends),
          .intervals = static_cast<int>(scan.interval_ends.size()),
          .lookup = part_at<ops::HuffmanLookup>(destination, jpeg_.lookup),
          .starts = part_at<std::uint32_t>(destination, jpeg_.starts),
          .dcs = part_at<std::int16_t>(destination, jpeg_.dcs),
          .is_indexed = part_at<bool>(destination, jpeg_.is_indexed),
          .output = {}};
}

ops::YuvJob CodedPacker::pack_planes(const YuvPlanes& yuv, std::span<const int> rows, std::byte* buffer,
                                     const std::byte* destination) const {
  const int pitch = yuv_.pitch;
  const int chroma_width = ceil_div(picture_.size.width, 2);
  const auto copy = [&](int plane, int from_row, std::size_t start, std::size_t to_row, int bytes) {
    std::memcpy(buffer + start + to_row * pitch, yuv.planes[plane] + from_row * yuv.strides[plane], bytes);
  };
  int chroma_rows = 0;
  int last_copied = -1;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    copy(0, rows[i], yuv_.luma, i, picture_.size.width);
    const int source = yuv.halves_rows ? rows[i] / 2 : rows[i];
    if (std::exchange(last_copied, source) != source) {
      copy(1, source, yuv_.chroma, chroma_rows, chroma_width);
      copy(2, source, yuv_.chroma + chroma_width, chroma_rows, chroma_width);
      ++chroma_rows;
    }
    part_at<int>(buffer, yuv_.chroma_rows)[i] = chroma_rows - 1;
  }
  return {.luma = part_at<const std::uint8_t>(destination, yuv_.luma),
          .chroma = part_at<const std::uint8_t>(destination, yuv_.chroma),
          .chroma_rows = part_at<const int>(destination, yuv_.chroma_rows),
          .pitch = pitch,
          .v_offset = chroma_width,
          .matrix = yuv.matrix,
          .output = {}};
}

}  // namespace nightglass
