#include "backend/cpu/packed_colour.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/packed_colour.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

#include "base/old_highway-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::RebindToSigned<decltype(kFloats)> kWords;
using Floats = hn::Vec<decltype(kFloats)>;
using Words = hn::Vec<decltype(kWords)>;
constexpr std::size_t kLanes = hn::MaxLanes(kFloats);

/// These pixels of a row, each in the low bytes of a word. The row's last may have no fourth byte, so its word is read
/// from a byte earlier.
HWY_INLINE Words pixels_at(const ops::Pixels& image, const std::byte* row, Words columns) {
  const auto is_last = columns == hn::Set(kWords, image.size.width - 1);
  const Words offsets = hn::Max(columns, hn::Zero(kWords)) * hn::Set(kWords, static_cast<int>(image.strides.pixel));
  const Words words = hn::GatherOffset(kWords, reinterpret_cast<const std::int32_t*>(row),
                                       offsets - hn::IfThenElseZero(is_last, hn::Set(kWords, 1)));
  return hn::IfThenElse(is_last, hn::ShiftRight<8>(words), words);
}

HWY_INLINE Floats blend(Floats first, Floats second, Floats weight) {
  return first + weight * (second - first);
}

HWY_INLINE void sample_vector(const Frame& frame, const ops::Tap& row, const ops::Tap* columns, float* out) {
  static_assert(sizeof(ops::Tap) == 3 * sizeof(std::int32_t));
  Words left;
  Words right;
  Words weights;
  hn::LoadInterleaved3(kWords, &columns->first, left, right, weights);

  const ops::Pixels& image = frame.pixels;
  const bool reversed = image.strides.channel < 0;
  const std::byte* const top = image.data - (reversed ? 2 : 0) + row.first * image.strides.row;
  const std::byte* const bottom = top + (row.second - row.first) * image.strides.row;
  const Words top_left = pixels_at(image, top, left);
  const Words top_right = pixels_at(image, top, right);
  const Words bottom_left = pixels_at(image, bottom, left);
  const Words bottom_right = pixels_at(image, bottom, right);

  const auto channel = [&](int index) HWY_ATTR {
    const auto of = [shift = 8 * (reversed ? 2 - index : index)](Words pixels) HWY_ATTR {
      return hn::ConvertTo(kFloats, hn::ShiftRightSame(pixels, shift) & hn::Set(kWords, 0xFF));
    };
    const Floats across = hn::BitCast(kFloats, weights);
    Floats value = blend(blend(of(top_left), of(top_right), across), blend(of(bottom_left), of(bottom_right), across),
                         hn::Set(kFloats, row.weight));
    if (frame.round_to_byte) value = hn::Floor(value + hn::Set(kFloats, 0.5F));
    return hn::IfThenElse(hn::RebindMask(kFloats, left == hn::Set(kWords, ops::Tap::kOutside)),
                          hn::Set(kFloats, ops::kLetterboxGrey), value / hn::Set(kFloats, 255));
  };
  hn::StoreInterleaved3(channel(0), channel(1), channel(2), kFloats, out);
}

/// A new frame is in no cache, and the processor does not foresee the jumps from row to row.
HWY_INLINE void fetch(const ops::Pixels& image, const ops::Tap& row, const ops::Tap* columns) {
  constexpr std::size_t kColumnsInALine = 4;
  for (std::size_t i = 0; i < kLanes; i += kColumnsInALine) {
    const std::byte* const column = image.data + std::max(columns[i].first, 0) * image.strides.pixel;
    __builtin_prefetch(column + std::max(row.first, 0) * image.strides.row, 0, 2);
    __builtin_prefetch(column + std::max(row.second, 0) * image.strides.row, 0, 2);
  }
}

void sample_vectors(const Frame& frame, int y, float* out) {
  const ops::Tap row = frame.rows[y];
  const ops::Tap later_row = frame.rows[std::min<std::size_t>(y + 2, frame.rows.size() - 1)];
  const ops::Tap* columns = frame.columns.data();
  std::size_t rest = frame.columns.size();
  for (; rest >= kLanes; rest -= kLanes, columns += kLanes, out += 3 * kLanes) {
    fetch(frame.pixels, later_row, columns);
    sample_vector(frame, row, columns, out);
  }
  if (rest == 0) return;
  std::array<ops::Tap, kLanes> last_columns;
  std::array<float, 3 * kLanes> last_values;
  std::copy_n(columns, rest, last_columns.begin());
  sample_vector(frame, row, last_columns.data(), last_values.data());
  std::copy_n(last_values.begin(), 3 * rest, out);
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nightglass::cpu {

HWY_EXPORT(sample_vectors);

bool is_packed_colour(const ops::Pixels& image) {
  return image.sample == Sample::uint8 && image.channels == 3 && std::abs(image.strides.channel) == 1 &&
         (image.strides.pixel == 3 || image.strides.pixel == 4) && image.size.width > 1 &&
         std::endian::native == std::endian::little;
}

void sample_packed_row(const Frame& frame, int y, float* out) {
  HWY_DYNAMIC_DISPATCH(sample_vectors)(frame, y, out);
}

}  // namespace nightglass::cpu
#endif
