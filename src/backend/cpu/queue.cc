#include "backend/cpu/queue.h"

#include <algorithm>

#include "backend/cpu/kernel.h"
#include "backend/cpu/packed_colour.h"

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
    if (is_packed_colour(frame.pixels)) return sample_packed_row(frame, y, out);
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
  pool_.session([&] {
    for (int image = 0; image < std::ssize(uploads); ++image) {
      const Frame& frame = HostUpload::frame_of(*uploads[image]);
      const bool unchanged = is_unchanged(frame);
      pool_.parallel_for(input.layout.shape.height,
                         [&](int y, ThreadPool::Worker& /*worker*/) { sample_row(frame, unchanged, y, input, image); });
    }
  });
}

void CpuQueue::read(Address from, std::span<std::byte> to) {
  // The caller's memory is often fresh, and the system takes longer over its pages than we do over the bytes.
  constexpr std::size_t kPiece = 1 << 17;
  if (to.size() <= kPiece) return HostQueue::read(from, to);
  pool_.session([&] {
    pool_.parallel_for(static_cast<int>(ceil_div(to.size(), kPiece)), [&](int piece, ThreadPool::Worker& /*worker*/) {
      const std::size_t first = piece * kPiece;
      HostQueue::read(from + first, to.subspan(first, std::min(kPiece, to.size() - first)));
    });
  });
}

}  // namespace nightglass::cpu
