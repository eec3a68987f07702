#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/errors.h"
#include "media/codecs.h"

namespace nightglass {
namespace {

enum Compression : std::uint32_t { kNone = 0, kRuns8 = 1, kRuns4 = 2, kMasks = 3, kMasksWithAlpha = 6 };

constexpr std::uint64_t kFileHeaderBytes = 14;
constexpr std::uint32_t kOs2HeaderBytes = 12;

using Rgb = std::array<std::uint8_t, 3>;

struct Header {
  Size size;
  bool top_down = false;
  int bits = 0;
  std::uint32_t compression = kNone;
  std::uint64_t data_offset = 0;
  std::array<std::uint32_t, 3> masks{};  // of red, green and blue
  std::vector<Rgb> palette{};

  bool has_runs() const { return compression == kRuns8 || compression == kRuns4; }
  int row_of(int stored_row) const { return top_down ? stored_row : size.height - 1 - stored_row; }
};

std::vector<Rgb> read_palette(const EncodedImage& file, std::uint32_t header_bytes, const Header& header) {
  const int entry_bytes = header_bytes == kOs2HeaderBytes ? 3 : 4;
  std::vector<Rgb> palette;
  for (std::uint64_t at = kFileHeaderBytes + header_bytes;
       at + entry_bytes <= header.data_offset && palette.size() < 1U << header.bits; at += entry_bytes) {
    const std::uint32_t colour = file.little_endian(at, 3);
    palette.push_back({static_cast<std::uint8_t>(colour >> 16), static_cast<std::uint8_t>(colour >> 8),
                       static_cast<std::uint8_t>(colour)});
  }
  return palette;
}

Header read_header(const EncodedImage& file) {
  const std::uint32_t header_bytes = file.little_endian(kFileHeaderBytes, 4);
  const bool os2 = header_bytes == kOs2HeaderBytes;
  if (!os2 && (header_bytes < 40 || header_bytes > 124)) {
    file.fail_damaged(fmt::format("its header claims {} bytes", header_bytes));
  }
  const std::int64_t width = static_cast<std::int32_t>(file.little_endian(18, os2 ? 2 : 4));
  const std::int64_t height = static_cast<std::int32_t>(os2 ? file.little_endian(20, 2) : file.little_endian(22, 4));
  Header header{.size = file.checked_size(width, std::abs(height)),
                .top_down = height < 0,
                .bits = static_cast<int>(file.little_endian(os2 ? 24 : 28, 2)),
                .compression = os2 ? kNone : file.little_endian(30, 4),
                .data_offset = file.little_endian(10, 4)};

  const int bits = header.bits;
  const bool indexed = bits == 1 || bits == 2 || bits == 4 || bits == 8;
  const bool masked = header.compression == kMasks || header.compression == kMasksWithAlpha;
  const bool known = (header.compression == kNone && (indexed || bits == 24)) ||
                     ((header.compression == kNone || masked) && (bits == 16 || bits == 32)) ||
                     (header.has_runs() && bits == (header.compression == kRuns8 ? 8 : 4));
  if (!known) file.fail_unsupported(fmt::format("compression {} at {} bits a pixel", header.compression, bits));

  if (indexed) {
    header.palette = read_palette(file, header_bytes, header);
  } else if (masked) {
    header.masks = {file.little_endian(54, 4), file.little_endian(58, 4), file.little_endian(62, 4)};
  } else if (bits == 16) {
    header.masks = {0x7c00, 0x3e0, 0x1f};
  } else {
    header.masks = {0xff0000, 0xff00, 0xff};
  }
  return header;
}

/// The `index`th group of `bits` bits, where the most significant come first in each byte.
std::uint8_t unpack(const std::uint8_t* bytes, std::int64_t index, int bits) {
  const std::int64_t bit = index * bits;
  return bytes[bit / 8] >> (8 - bits - bit % 8) & ((1 << bits) - 1);
}

std::uint8_t masked_channel(std::uint32_t pixel, std::uint32_t mask) {
  if (mask == 0) return 0;
  const int shift = std::countr_zero(mask);
  const std::uint64_t value = (pixel & mask) >> shift;
  const std::uint64_t white = mask >> shift;
  return static_cast<std::uint8_t>(white == 255 ? value : (value * 255 + white / 2) / white);
}

/// Gives palette indices for up to 8 bits a pixel, and RGB for more.
Raster read_rows(const EncodedImage& file, const Header& header) {
  const std::uint64_t used = ceil_div(std::uint64_t{1} * header.size.width * header.bits, 8);
  const std::uint64_t stride = round_up(used, 4);
  if (header.data_offset + stride * (header.size.height - 1) + used > file.bytes.size()) file.fail_cut_short();

  Raster raster(header.size, header.bits <= 8 ? 1 : 3);
  const int pixel_bytes = header.bits / 8;
  for (int y = 0; y < header.size.height; ++y) {
    const std::uint8_t* row = &file.bytes[header.data_offset + y * stride];
    std::uint8_t* out = raster.row(header.row_of(y));
    for (int x = 0; x < header.size.width; ++x) {
      if (header.bits <= 8) {
        *out++ = unpack(row, x, header.bits);
        continue;
      }
      std::uint32_t pixel = 0;
      for (int i = 0; i < pixel_bytes; ++i) pixel |= std::uint32_t{*row++} << (8 * i);
      for (const std::uint32_t mask : header.masks) *out++ = masked_channel(pixel, mask);
    }
  }
  return raster;
}

/// Gives palette indices. The data is pairs of a count and a value, where a count of 0 makes the value a command.
Raster read_runs(const EncodedImage& file, const Header& header) {
  enum Command { kEndOfRow, kEndOfPicture, kSkip };
  Raster indices(header.size, 1);
  std::fill_n(indices.row(0), indices.bytes(), 0);
  std::uint64_t offset = header.data_offset;
  const auto take = [&](int bytes) {
    if (offset + bytes > file.bytes.size()) file.fail_cut_short();
    return &file.bytes[std::exchange(offset, offset + bytes)];
  };

  std::int64_t x = 0;
  for (int y = 0; y < header.size.height;) {
    const auto put = [&](std::uint8_t index) {
      if (x < header.size.width) indices.row(header.row_of(y))[x] = index;
      ++x;
    };
    const std::uint8_t* pair = take(2);
    if (pair[0] > 0) {
      for (int i = 0; i < pair[0]; ++i) put(unpack(&pair[1], i % (8 / header.bits), header.bits));
    } else if (pair[1] == kEndOfRow) {
      x = 0;
      ++y;
    } else if (pair[1] == kEndOfPicture) {
      break;
    } else if (pair[1] == kSkip) {
      x += *take(1);
      y += *take(1);
    } else {
      const std::uint8_t* literal = take(ceil_div(pair[1] * header.bits, 16) * 2);
      for (int i = 0; i < pair[1]; ++i) put(unpack(literal, i, header.bits));
    }
  }
  return indices;
}

Raster apply_palette(const EncodedImage& file, Raster indices, const std::vector<Rgb>& palette) {
  const bool grey = std::ranges::all_of(palette, [](const Rgb& c) { return c[0] == c[1] && c[1] == c[2]; });
  Raster raster(indices.size(), grey ? 1 : 3);
  std::uint8_t* out = raster.row(0);
  for (const std::uint8_t index : std::span(indices.row(0), indices.bytes())) {
    if (index >= palette.size()) {
      file.fail_damaged(fmt::format("it uses colour {} of a palette of {}", index, palette.size()));
    }
    out = std::copy_n(palette[index].begin(), raster.channels(), out);
  }
  return raster;
}

}  // namespace

DecodedImage decode_bmp(const EncodedImage& file) {
  const Header header = read_header(file);
  file.reserve(header.size, 4);
  Raster raster = header.has_runs() ? read_runs(file, header) : read_rows(file, header);
  if (header.bits <= 8) raster = apply_palette(file, std::move(raster), header.palette);
  return {std::move(raster).finish()};
}

}  // namespace nightglass
