#include "backend/cpu/queue.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backend/cpu/kernel.h"

namespace nightglass::cpu {
namespace {

/// ops::sample for one channel of one row, with what is the same along the row taken out of the loop.
template <class T>
void sample_row(const Frame& frame, int channel, const ops::Tap& row, float* out, std::ptrdiff_t out_stride) {
  const ops::Pixels& image = frame.pixels;
  const std::byte* const top = image.data + channel * image.strides.channel + row.first * image.strides.row;
  const std::byte* const bottom = top + (row.second - row.first) * image.strides.row;
  const std::ptrdiff_t pixel = image.strides.pixel;
  const float white = ops::white_level(image.sample);
  const float down = row.weight;

  for (const ops::Tap column : frame.columns) {
    const auto across = [&](const std::byte* line) {
      return ops::blend(ops::load_sample<T>(line + column.first * pixel),
                        ops::load_sample<T>(line + column.second * pixel), column.weight);
    };
    if (column.first == ops::Tap::kOutside) {
      *out = ops::kLetterboxGrey;
    } else {
      *out = ops::to_unit(ops::blend(across(top), across(bottom), down), white, frame.round_to_byte);
    }
    out += out_stride;
  }
}

/// RGB or BGR in three adjacent bytes, as cameras and codecs give it.
bool is_packed_colour(const ops::Pixels& image) {
  return image.sample == Sample::uint8 && image.channels == 3 && std::abs(image.strides.channel) == 1 &&
         (image.strides.pixel == 3 || image.strides.pixel == 4) && std::endian::native == std::endian::little;
}

/// Pixel `x` of such a row in the low bytes of a word. Only the last pixel may have no fourth byte to read.
std::int32_t packed_pixel(const std::byte* row, std::ptrdiff_t stride, int x, int width) {
  std::int32_t word = 0;
  const std::byte* const at = row + x * stride;
  if (x + 1 == width) [[unlikely]] {
    return std::to_integer<int>(at[0]) | std::to_integer<int>(at[1]) << 8 | std::to_integer<int>(at[2]) << 16;
  }
  std::memcpy(&word, at, sizeof word);
  return word;
}

/// The same for all three channels of packed colour. Whole pixels are picked first, so that the compiler can use
/// vectors for the arithmetic.
template <bool kRoundToByte>
void sample_packed_row(const Frame& frame, const ops::Tap& row, float* out) {
  constexpr std::size_t kRun = 128;
  const ops::Pixels image = frame.pixels;
  const bool reversed = image.strides.channel < 0;
  const std::byte* const top = image.data - (reversed ? 2 : 0) + row.first * image.strides.row;
  const std::byte* const bottom = top + (row.second - row.first) * image.strides.row;
  const float down = row.weight;

  std::array<std::array<std::int32_t, kRun>, 4> corners;
  std::array<float, kRun> across;
  std::array<std::array<float, kRun>, 3> values;
  for (std::size_t first = 0; first < frame.columns.size(); first += kRun) {
    const std::span columns = std::span(frame.columns).subspan(first, std::min(kRun, frame.columns.size() - first));
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const int left = std::max(columns[i].first, 0);
      const int right = std::max(columns[i].second, 0);
      corners[0][i] = packed_pixel(top, image.strides.pixel, left, image.size.width);
      corners[1][i] = packed_pixel(top, image.strides.pixel, right, image.size.width);
      corners[2][i] = packed_pixel(bottom, image.strides.pixel, left, image.size.width);
      corners[3][i] = packed_pixel(bottom, image.strides.pixel, right, image.size.width);
      across[i] = columns[i].weight;
    }
    for (int c = 0; c < 3; ++c) {
      const int shift = 8 * (reversed ? 2 - c : c);
      for (std::size_t i = 0; i < columns.size(); ++i) {
        const auto at = [&](int corner) { return static_cast<float>(corners[corner][i] >> shift & 0xFF); };
        const float value = ops::blend(ops::blend(at(0), at(1), across[i]), ops::blend(at(2), at(3), across[i]), down);
        values[c][i] = ops::to_unit(value, ops::white_level(Sample::uint8), kRoundToByte);
      }
    }
    for (std::size_t i = 0; i < columns.size(); ++i) {
      for (const auto& channel : values)
        *out++ = columns[i].first == ops::Tap::kOutside ? ops::kLetterboxGrey : channel[i];
    }
  }
}

/// A tensor that enters as it is.
bool is_unchanged(const Frame& frame) {
  const auto is_identity = [](const std::vector<ops::Tap>& taps) {
    int position = 0;
    return std::ranges::all_of(taps, [&](const ops::Tap& tap) { return tap.first == position++ && tap.weight == 0; });
  };
  return frame.pixels.sample == Sample::float32 && !frame.round_to_byte && is_identity(frame.rows) &&
         is_identity(frame.columns);
}

void copy_row(const ops::Pixels& image, int channel, int y, int width, float* out, std::ptrdiff_t out_stride) {
  const std::byte* const row = image.data + channel * image.strides.channel + y * image.strides.row;
  for (int x = 0; x < width; ++x) out[x * out_stride] = ops::load_sample<float>(row + x * image.strides.pixel);
}

/// The same for three channels at once, which writes each cache line once.
void copy_colour_row(const ops::Pixels image, int y, int width, float* out) {
  const std::byte* pixel = image.data + y * image.strides.row;
  for (int x = 0; x < width; ++x, pixel += image.strides.pixel) {
    for (int c = 0; c < 3; ++c) *out++ = ops::load_sample<float>(pixel + c * image.strides.channel);
  }
}

void sample_row(const Frame& frame, bool unchanged, int y, const DeviceTensor& input, int image) {
  const Layout& layout = input.layout;
  const ops::Tap& row = frame.rows[y];
  if (is_narrow(layout) && layout.shape.channels == 3 && row.first != ops::Tap::kOutside) {
    float* const out = input.address.as<float>() + layout.index(image, 0, y, 0);
    if (unchanged) return copy_colour_row(frame.pixels, y, layout.shape.width, out);
    if (is_packed_colour(frame.pixels)) {
      return frame.round_to_byte ? sample_packed_row<true>(frame, row, out) : sample_packed_row<false>(frame, row, out);
    }
  }
  for (int c = 0; c < layout.shape.channels + layout.padding; ++c) {
    float* const out = input.address.as<float>() + layout.index(image, c, y, 0);
    if (row.first == ops::Tap::kOutside || c >= layout.shape.channels) {
      for (int x = 0; x < layout.shape.width; ++x) out[x * layout.pixel_stride] = ops::kLetterboxGrey;
    } else if (unchanged) {
      copy_row(frame.pixels, c, y, layout.shape.width, out, layout.pixel_stride);
    } else if (frame.pixels.sample == Sample::uint8) {
      sample_row<std::uint8_t>(frame, c, row, out, layout.pixel_stride);
    } else if (frame.pixels.sample == Sample::uint16) {
      sample_row<std::uint16_t>(frame, c, row, out, layout.pixel_stride);
    } else {
      sample_row<float>(frame, c, row, out, layout.pixel_stride);
    }
  }
}

}  // namespace

void CpuQueue::sample(std::span<Upload* const> uploads, const DeviceTensor& input) {
  team_.work([&] {
    for (int image = 0; image < std::ssize(uploads); ++image) {
      const Frame& frame = HostUpload::frame_of(*uploads[image]);
      const bool unchanged = is_unchanged(frame);
      team_.for_each(input.layout.shape.height,
                     [&](int y, Team::Member& /*member*/) { sample_row(frame, unchanged, y, input, image); });
    }
  });
}

void CpuQueue::read(Address from, std::span<std::byte> to) {
  // The caller's memory is often fresh, and the system takes longer over its pages than we do over the bytes.
  constexpr std::size_t kPiece = 1 << 17;
  if (to.size() <= kPiece) return HostQueue::read(from, to);
  team_.work([&] {
    team_.for_each(static_cast<int>(ceil_div(to.size(), kPiece)), [&](int piece, Team::Member& /*member*/) {
      const std::size_t first = piece * kPiece;
      HostQueue::read(from + first, to.subspan(first, std::min(kPiece, to.size() - first)));
    });
  });
}

}  // namespace nightglass::cpu
