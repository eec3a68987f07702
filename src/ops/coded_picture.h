#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "nightglass/image.h"
#include "ops/portable.h"

// Pictures that are not RGB yet, for a device that decodes them itself.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is for the host
namespace nightglass::ops {

/// A canonical Huffman code. Both arrays start with the codes of one bit.
struct HuffmanCode {
  static constexpr int kLongest = 16;
  std::uint32_t limits[kLongest];  ///< The first 16 bits that start with no code of this length or less.
  std::int32_t offsets[kLongest];  ///< From a code to its place in `symbols`.
  std::uint8_t symbols[256];
};

/// Where a block's coefficient lies, row by row, and its quantisation step.
struct Coefficient {
  std::uint16_t place;
  std::uint16_t step;
};

/// The headers of a baseline JPEG that is grey, or YCbCr with one block of each chroma in an MCU (minimum coded unit).
struct JpegFormat {
  Size size;
  int components;
  Size luma;  ///< The luma blocks of an MCU: 1 or 2 each way.
  int mcus_across;
  int blocks_in_mcu;
  std::uint32_t blocks;
  std::uint32_t blocks_in_interval;  ///< Between restart markers.
  HuffmanCode codes[4];              ///< DC and AC for luma, then for chroma.
  Coefficient coefficients[3][64];   ///< For each component, in the stream's order.
};

/// From YCbCr to RGB, with factors in units of 2^-13.
struct YuvMatrix {
  int black;
  int luma;
  int red_from_v;
  int green_from_u;
  int green_from_v;
  int blue_from_u;
};

/// The pixels that a resize reads: those in some rows and some columns, each list ascending.
struct PixelGrid {
  const int* rows;
  const int* columns;
  Size size;
};

/// Where a decoder puts the pixels of a grid: interleaved, with no gaps.
struct GridOutput {
  PixelGrid grid;
  int channels;  ///< 1 or 3.
  std::uint8_t* pixels;
};

/// The weights and the truncation of stb_image, through which Darknet reads.
template <class T>
NG_PORTABLE T grey_of(T red, T green, T blue) {
  return static_cast<T>((77 * red + 150 * green + 29 * blue) / 256);
}

/// std::lower_bound, as an index.
template <class T>
NG_PORTABLE int first_not_less(const T* ascending, int count, T value) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (ascending[middle] < value) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

NG_PORTABLE int clamp_to_byte(int value) {
  return lesser(greater(value, 0), 255);
}

/// Clamps the values, and stores them at a row and column of the grid.
NG_PORTABLE void store_rgb(const GridOutput& out, int row, int column, int red, int green, int blue) {
  std::uint8_t* pixel = out.pixels + (Index{row} * out.grid.size.width + column) * out.channels;
  const int rgb[] = {clamp_to_byte(red), clamp_to_byte(green), clamp_to_byte(blue)};
  if (out.channels == 1) {
    *pixel = static_cast<std::uint8_t>(grey_of(rgb[0], rgb[1], rgb[2]));
    return;
  }
  for (int c = 0; c < 3; ++c) pixel[c] = static_cast<std::uint8_t>(rgb[c]);
}

}  // namespace nightglass::ops
// NOLINTEND(modernize-avoid-c-arrays)

namespace nightglass {

struct JpegScan {
  ops::JpegFormat format;
  /// The Huffman codes, in a file that someone else owns. A zero or a restart marker's number follows each 0xFF.
  std::span<const std::uint8_t> stuffed;
  /// In bits, without those zeros and the markers. The last is the end of all.
  std::vector<std::uint32_t> interval_ends;
};

/// 8-bit video with a chroma sample for every two pixels of a row. Someone else owns the planes.
struct YuvPlanes {
  std::array<const std::uint8_t*, 3> planes;
  std::array<std::ptrdiff_t, 3> strides;
  bool halves_rows;  ///< 4:2:0, and not 4:2:2.
  ops::YuvMatrix matrix;
};

struct CodedPicture {
  Size size;        ///< As stored.
  int orientation;  ///< EXIF's number.
  std::variant<JpegScan, YuvPlanes> content;
};

/// How stored pixels become upright: a transposition, and then mirrorings.
struct Turn {
  bool transposes = false;
  bool mirrors_columns = false;
  bool mirrors_rows = false;

  /// EXIF's numbers out of range mean upright, as they do to every viewer.
  static Turn of(int orientation) {
    if (orientation < 1 || orientation > 8) return {};
    // After the transposition, each half of the numbers goes round the same four corners.
    const int corner = (orientation - 1) % 4;
    return {orientation >= 5, corner == 1 || corner == 2, corner == 2 || corner == 3};
  }

  Size upright(Size stored) const { return transposes ? Size{stored.height, stored.width} : stored; }
};

}  // namespace nightglass
