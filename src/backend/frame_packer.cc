#include "backend/frame_packer.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#include <array>
#endif

namespace nightglass {
namespace {

/// Starting a copy costs about as much as packing 50 KB, and the last piece's travel is not hidden.
constexpr std::size_t kPieceBytes = 1 << 20;
/// Small enough that a helper who wakes late still finds some.
constexpr std::size_t kTaskBytes = 64 << 10;
constexpr int kMostThreads = 8;
constexpr std::ptrdiff_t kLineBytes = 64;
/// A row whose columns are picked is put together on the stack.
constexpr std::ptrdiff_t kMostPickedBytes = 16 << 10;

/// Copies past the cache, since the GPU reads memory half as fast again as a core's cache. `to` starts a cache line.
void stream_bytes(std::byte* to, const std::byte* from, std::ptrdiff_t bytes) {
  std::ptrdiff_t done = 0;
#if defined(__SSE2__)
  for (; done + kLineBytes <= bytes; done += kLineBytes) {
    for (std::size_t i = 0; i < kLineBytes / sizeof(__m128i); ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done) + i));
    }
  }
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

/// Rows that go into a buffer one after another, from `start` on.
struct PackedRows {
  std::size_t start;
  std::size_t pitch;
  int count;

  int rows_in(std::size_t bytes) const { return static_cast<int>(ceil_div(bytes, pitch)); }
  std::size_t offset(int row) const { return start + row * pitch; }
};

/// Sends each piece as soon as it is packed, the first with all that lies before it. In a crowd, other frames keep the
/// cores and the bus busy, so there is one thread and one piece.
void pack_and_send(const PackedRows& rows, ThreadPool& pool, bool is_crowded, FunctionRef<void(int row)> pack,
                   FunctionRef<void(std::size_t, std::size_t)> send) {
  const int task_rows = rows.rows_in(kTaskBytes);
  const int piece_rows = is_crowded ? rows.count : rows.rows_in(kPieceBytes);
  const auto all_pieces = [&] {
    int first = 0;
    std::size_t sent = 0;
    do {
      const int end = std::min(first + piece_rows, rows.count);
      pool.parallel_for(ceil_div(end - first, task_rows), [&](int task, ThreadPool::Worker& /*worker*/) {
        for (int row = first + task * task_rows; row < std::min(first + (task + 1) * task_rows, end); ++row) pack(row);
#if defined(__SSE2__)
        _mm_sfence();
#endif
      });
      send(sent, rows.offset(end) - sent);
      sent = rows.offset(end);
      first = end;
    } while (first < rows.count);
  };
  // For a single piece, waking helpers takes longer than the work.
  if (is_crowded || rows.count <= piece_rows) return all_pieces();
  pool.session(all_pieces);
}

std::size_t tap_bytes(const Shape& input) {
  return round_up(sizeof(ops::Tap) * (input.height + input.width), Buffer::kAlignment);
}

std::size_t pixel_room(const Shape& input, Use use) {
  return (use == Use::training ? 1 : 4) * sizeof(float) * elements(input);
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

void FramePacker::ColumnCopier::plan(std::span<const int> columns, int width, int bytes, int stride) {
  words_.clear();
  bytes_.clear();
  const int row_end = (width - 1) * stride + bytes;
  Move last{0, -kWordBytes};
  for (int place = 0; place < std::ssize(columns); ++place) {
    const Move pixel{columns[place] * stride, place * stride};
    // The last word may have begun this pixel already.
    const bool continues = pixel.from - pixel.to == last.from - last.to;
    for (int done = continues ? std::max(last.to + kWordBytes - pixel.to, 0) : 0; done < bytes;) {
      const Move next{pixel.from + done, pixel.to + done};
      const bool is_word = next.from + kWordBytes <= row_end;
      (is_word ? words_ : bytes_).push_back(next);
      if (is_word) last = next;
      done += is_word ? kWordBytes : 1;
    }
  }
}

void FramePacker::ColumnCopier::operator()(const std::byte* row, std::byte* to) const {
#pragma GCC unroll 4
  for (const Move move : words_) std::memcpy(to + move.to, row + move.from, kWordBytes);
  for (const Move move : bytes_) to[move.to] = row[move.from];
}

std::size_t FramePacker::capacity(const Shape& input, Use use) {
  return tap_bytes(input) + pixel_room(input, use);
}

FramePacker::FramePacker(const Shape& input, Use use, int threads)
    : input_(input), pixel_room_(pixel_room(input, use)), threads_(threads), pool_(std::min(threads, kMostThreads)) {
  rows_.reserve(2L * input.height);
  columns_.reserve(2L * input.width);
}

/// Picking takes the host longer than copying, unless it leaves out half. Less is worth it where many cores pack at
/// once, and outrun the bus.
bool FramePacker::picks_columns(const Frame& frame, std::ptrdiff_t picked_bytes, std::ptrdiff_t row_bytes) const {
  constexpr int kCoresOfBus = 8;
  if (picked_bytes > kMostPickedBytes || rows_.size() * picked_bytes > pixel_room_) return false;
  const bool outruns_bus = std::min(frame.callers, threads_) >= kCoresOfBus;
  return 4 * picked_bytes <= (outruns_bus ? 3 : 2) * row_bytes;
}

DeviceFrame FramePacker::pack(const Frame& frame, std::byte* buffer, const std::byte* destination,
                              FunctionRef<void(std::size_t, std::size_t)> send) {
  const ops::Pixels& image = frame.pixels;
  auto* row_taps = reinterpret_cast<ops::Tap*>(buffer);
  ops::Tap* column_taps = row_taps + input_.height;
  renumber(frame.rows, rows_, row_taps);
  PackedRows rows{tap_bytes(input_), 0, static_cast<int>(rows_.size())};
  const auto source = [&](int row) { return image.data + rows_[row] * image.strides.row; };
  const auto* sent_taps = reinterpret_cast<const ops::Tap*>(destination);
  DeviceFrame packed{image, sent_taps, sent_taps + input_.height, frame.round_to_byte};
  packed.pixels.data = destination + rows.start;
  packed.pixels.size.height = rows.count;

  // A row is one run of bytes, or one for each channel if the image is planar.
  const bool planar = row_extent(image, 1).bytes * image.channels < row_extent(image, image.channels).bytes;
  const Extent run = row_extent(image, planar ? 1 : image.channels);
  const int runs = planar ? image.channels : 1;
  const std::ptrdiff_t pitch = round_up(run.bytes, kLineBytes);
  renumber(frame.columns, columns_, column_taps);
  const std::ptrdiff_t pixel_bytes = run.bytes - (image.size.width - 1) * image.strides.pixel;
  const std::ptrdiff_t picked = round_up(std::ssize(columns_) * image.strides.pixel, kLineBytes);
  const bool is_interleaved = !planar && pixel_bytes <= image.strides.pixel && run.bytes < INT32_MAX / 2;
  if (is_interleaved && picks_columns(frame, picked, pitch)) {
    copy_columns_.plan(columns_, image.size.width, static_cast<int>(pixel_bytes),
                       static_cast<int>(image.strides.pixel));
    packed.pixels.data -= run.begin;
    packed.pixels.size.width = static_cast<int>(columns_.size());
    rows.pitch = packed.pixels.strides.row = picked;
    const auto pick_row = [&](int row) {
      std::array<std::byte, kMostPickedBytes + ColumnCopier::kWordBytes> line;
      copy_columns_(source(row) + run.begin, line.data());
      stream_bytes(buffer + rows.offset(row), line.data(), picked);
    };
    pack_and_send(rows, pool_, is_crowded(frame), pick_row, send);
  } else if (rows_.size() * runs * pitch <= pixel_room_) {
    std::ranges::copy(frame.columns, column_taps);
    packed.pixels.data -= run.begin;
    packed.pixels.strides = {runs * pitch, image.strides.pixel, planar ? pitch : image.strides.channel};
    rows.pitch = packed.pixels.strides.row;
    const auto copy_row = [&](int row) {
      for (int c = 0; c < runs; ++c)
        stream_bytes(buffer + rows.offset(row) + c * pitch, source(row) + run.begin + c * image.strides.channel,
                     run.bytes);
    };
    pack_and_send(rows, pool_, is_crowded(frame), copy_row, send);
  } else {
    const std::ptrdiff_t sample = ops::sample_bytes(image.sample);
    const auto gather = sample == 1 ? gather_row<1> : sample == 2 ? gather_row<2> : gather_row<4>;
    packed.pixels.size.width = static_cast<int>(columns_.size());
    packed.pixels.strides = {packed.pixels.size.width * (image.channels * sample), image.channels * sample, sample};
    rows.pitch = packed.pixels.strides.row;
    pack_and_send(
        rows, pool_, is_crowded(frame),
        [&](int row) { gather(image, source(row), columns_, buffer + rows.offset(row)); }, send);
  }
  return packed;
}

}  // namespace nightglass
