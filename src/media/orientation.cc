
#include <utility>

#include "media/codecs.h"
#include "media/raster.h"

namespace nightglass {

int exif_orientation(std::span<const std::uint8_t> exif) {
  if (has_text(exif, 0, kExifSignature)) exif = exif.subspan(kExifSignature.size());
  const bool big_endian = has_text(exif, 0, "MM");
  if (!big_endian && !has_text(exif, 0, "II")) return kUpright;
  const auto number = [&](std::uint64_t offset, int bytes) {
    std::uint64_t value = 0;
    if (offset + bytes > exif.size()) return value;
    for (int i = 0; i < bytes; ++i) value = value << 8 | exif[offset + (big_endian ? i : bytes - 1 - i)];
    return value;
  };

  // The first directory is a count, and then entries of tag, type, length and value.
  constexpr std::uint64_t kEntryBytes = 12;
  constexpr std::uint64_t kOrientationTag = 0x112;
  constexpr std::uint64_t kLongType = 4;
  const std::uint64_t directory = number(4, 4);
  for (std::uint64_t i = 0, count = number(directory, 2); i < count; ++i) {
    const std::uint64_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::uint64_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return kUpright;
}

Image turn_upright(const Image& stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  ImageView view = stored.view();
  Strides strides = strides_of(view);
  const auto reverse = [&](std::ptrdiff_t& stride, int extent) {
    view.data = static_cast<const std::byte*>(view.data) + (extent - 1) * stride;
    stride = -stride;
  };
  const Turn turn = Turn::of(orientation);
  if (turn.transposes) {
    std::swap(view.width, view.height);
    std::swap(strides.row, strides.pixel);
  }
  if (turn.mirrors_columns) reverse(strides.pixel, view.width);
  if (turn.mirrors_rows) reverse(strides.row, view.height);
  view.strides = strides;
  return Image(view);
}

}  // namespace nightglass
