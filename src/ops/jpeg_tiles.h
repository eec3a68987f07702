#pragma once

#include <cstdint>

#include "ops/jpeg_index.h"

// The second half of decoding a JPEG in parallel: from indexed blocks to the pixels that a resize reads.
//
// A thread block takes a tile of the picture, and each of its threads one 8x8 block. The samples never leave shared
// memory, so a picture of any size needs no planes. The inverse DCT, the chroma's interpolation and the colours round
// as libjpeg's defaults do, and give the same bytes.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is for the host
namespace nightglass::ops {

/// How a picture is cut into tiles. Sizes are in blocks.
struct JpegTiling {
  static constexpr int kThreads = 256;
  static constexpr int kLumaAcross = 16;

  Size luma;
  Size chroma;  ///< Where it is subsampled, with a block more on each side to interpolate from.
  int across;
  int count;

  static JpegTiling of(const JpegFormat& format) {
    const auto [wide, high] = format.luma;
    JpegTiling tiling{{kLumaAcross, kThreads / kLumaAcross + high}, {}, 0, 0};
    do {
      tiling.luma.height -= high;
      if (format.components > 1)
        tiling.chroma = {kLumaAcross / wide + 2 * (wide - 1), tiling.luma.height / high + 2 * (high - 1)};
    } while (tiling.luma_blocks() + 2 * tiling.chroma_blocks() > kThreads);
    tiling.across = ceil_div(format.size.width, 8 * kLumaAcross);
    tiling.count = tiling.across * ceil_div(format.size.height, 8 * tiling.luma.height);
    return tiling;
  }

  NG_PORTABLE int luma_blocks() const { return luma.width * luma.height; }
  NG_PORTABLE int chroma_blocks() const { return chroma.width * chroma.height; }
};

/// Loeffler's inverse DCT of eight values, with 13-bit factors. The results are rounded and scaled down by 2^`kShift`.
template <int kShift>
NG_PORTABLE void inverse_dct(int (&v)[8]) {
  const int rotated = (v[2] + v[6]) * 4433;
  const int outer = rotated + v[2] * 6270;
  const int inner = rotated - v[6] * 15137;
  const int sum = (v[0] + v[4]) * 8192 + (1 << (kShift - 1));
  const int difference = (v[0] - v[4]) * 8192 + (1 << (kShift - 1));
  const int even[] = {sum + outer, difference + inner, difference - inner, sum - outer};

  const int common = (v[1] + v[3] + v[5] + v[7]) * 9633;
  const int from_17 = (v[1] + v[7]) * -7373;
  const int from_35 = (v[3] + v[5]) * -20995;
  const int from_37 = common - (v[3] + v[7]) * 16069;
  const int from_15 = common - (v[1] + v[5]) * 3196;
  const int odd[] = {v[1] * 12299 + from_17 + from_15, v[3] * 25172 + from_35 + from_37,
                     v[5] * 16819 + from_35 + from_15, v[7] * 2446 + from_17 + from_37};
  for (int i = 0; i < 4; ++i) {
    v[i] = (even[i] + odd[i]) >> kShift;
    v[7 - i] = (even[i] - odd[i]) >> kShift;
  }
}

/// The shared memory and the work of the thread block that decodes a tile.
class JpegTile {
 public:
  /// Returns false for values that no picture has. libjpeg's vector code overflows on them in ways of its own.
  NG_PORTABLE bool run(const JpegJob& job, const JpegTiling& tiling, int tile) {
    if (tile >= tiling.count || !*job.is_indexed) return true;
    const Place place(*job.format, tiling, tile);
    const PixelGrid& grid = job.output.grid;
    const bool overflows = on_any_thread(JpegTiling::kThreads, [&](int thread) {
      if (thread < 2) {
        rows_[thread] = first_not_less(grid.rows, grid.size.height, 8 * (place.top + thread * tiling.luma.height));
      } else if (thread < 4) {
        const int edge = 8 * (place.left + (thread - 2) * tiling.luma.width);
        columns_[thread - 2] = first_not_less(grid.columns, grid.size.width, edge);
      }
      return !decode_block(job, place, thread);
    });
    on_each_thread(JpegTiling::kThreads, [&](int thread) {
      constexpr int kLanes = 32;
      for (int row = rows_[0] + thread / kLanes; row < rows_[1]; row += JpegTiling::kThreads / kLanes) {
        for (int column = columns_[0] + thread % kLanes; column < columns_[1]; column += kLanes) {
          store_pixel(job.output, place, row, column);
        }
      }
    });
    return !overflows;
  }

 private:
  struct Place {
    JpegTiling tiling;
    Size size;
    int halves_columns;  // 0 or 1, for the chroma
    int halves_rows;
    // In blocks.
    int left;
    int top;
    int chroma_left;
    int chroma_top;

    NG_PORTABLE Place(const JpegFormat& format, const JpegTiling& cut, int tile)
        : tiling(cut),
          size(format.size),
          halves_columns(format.luma.width - 1),
          halves_rows(format.luma.height - 1),
          left(tile % cut.across * cut.luma.width),
          top(tile / cut.across * cut.luma.height),
          chroma_left((left >> halves_columns) - halves_columns),
          chroma_top((top >> halves_rows) - halves_rows) {}
  };

  static NG_PORTABLE bool is_small(int value) { return value > -(1 << 14) && value < 1 << 14; }

  NG_PORTABLE bool decode_block(const JpegJob& job, const Place& place, int thread) {
    const JpegFormat& format = *job.format;
    const JpegTiling& tiling = place.tiling;
    int component = 0;
    int mcu_x = 0;
    int mcu_y = 0;
    int in_mcu = 0;
    if (const int rest = thread - tiling.luma_blocks(); rest < 0) {
      const int x = place.left + thread % JpegTiling::kLumaAcross;
      const int y = place.top + thread / JpegTiling::kLumaAcross;
      mcu_x = x >> place.halves_columns;
      mcu_y = y >> place.halves_rows;
      in_mcu = (y & place.halves_rows) * format.luma.width + (x & place.halves_columns);
    } else if (rest < 2 * tiling.chroma_blocks()) {
      component = 1 + rest / tiling.chroma_blocks();
      mcu_x = place.chroma_left + rest % tiling.chroma.width;
      mcu_y = place.chroma_top + rest % tiling.chroma_blocks() / tiling.chroma.width;
      in_mcu = format.blocks_in_mcu - 3 + component;
    } else {
      return true;
    }
    if (mcu_x < 0 || mcu_y < 0 || mcu_x >= format.mcus_across) return true;
    const std::uint32_t block = (mcu_y * format.mcus_across + mcu_x) * format.blocks_in_mcu + in_mcu;
    return block >= format.blocks ||
           (read_block(job, block, component, blocks_[thread]) && to_samples(blocks_[thread]));
  }

  static NG_PORTABLE bool read_block(const JpegJob& job, std::uint32_t block, int component, std::int16_t* values) {
    for (int i = 0; i < kBlockValues; ++i) values[i] = 0;
    bool fits = true;
    const auto store = [&](int index, int value) {
      const Coefficient coefficient = job.format->coefficients[component][index];
      fits &= is_small(value * coefficient.step);
      values[coefficient.place] = static_cast<std::int16_t>(value * coefficient.step);
    };
    store(0, job.dcs[block]);
    std::uint32_t bit = job.starts[block];
    BitReader reader(job.words, bit);
    for (int done = 1; done < kBlockValues;) {
      const std::uint32_t window = reader.window(bit);
      const JpegSymbol symbol = (*job.lookup)(component > 0, false, window);
      bit += symbol.bits();
      done += symbol.advance();
      if (symbol.has_value()) store(done - 1, symbol.value(window));
    }
    return fits;
  }

  static NG_PORTABLE bool to_samples(std::int16_t* values) {
    int line[8];
    bool fits = true;
    for (int x = 0; x < 8; ++x) {
      for (int y = 0; y < 8; ++y) line[y] = values[8 * y + x];
      inverse_dct<11>(line);  // keeps two more bits
      for (int y = 0; y < 8; ++y) {
        fits &= is_small(line[y]);
        values[8 * y + x] = static_cast<std::int16_t>(line[y]);
      }
    }
    for (int y = 0; y < 8 && fits; ++y) {
      for (int x = 0; x < 8; ++x) line[x] = values[8 * y + x];
      inverse_dct<18>(line);
      for (int x = 0; x < 8; ++x) values[8 * y + x] = static_cast<std::int16_t>(clamp_to_byte(line[x] + 128));
    }
    return fits;
  }

  /// `x` and `y` count from the corner of the plane's first block in this tile.
  NG_PORTABLE int sample(int first_block, int across, int x, int y) const {
    return blocks_[first_block + (y >> 3) * across + (x >> 3)][8 * (y & 7) + (x & 7)];
  }

  /// Where it is subsampled, three parts of the nearer sample and one of the other.
  NG_PORTABLE int chroma_at(const Place& place, int first_block, int x, int y) const {
    const auto other = [](int at, int extent) { return lesser(greater(at + 2 * (at & 1) - 1, 0), extent - 1) >> 1; };
    const auto read = [&](int column, int row) {
      return sample(first_block, place.tiling.chroma.width, column - 8 * place.chroma_left, row - 8 * place.chroma_top);
    };
    const auto down = [&](int column) { return 3 * read(column, y >> 1) + read(column, other(y, place.size.height)); };
    if (place.halves_columns == 0) return place.halves_rows == 0 ? read(x, y) : (down(x) + 1 + (y & 1)) >> 2;
    const int other_x = other(x, place.size.width);
    if (place.halves_rows == 0) return (3 * read(x >> 1, y) + read(other_x, y) + 1 + (x & 1)) >> 2;
    return (3 * down(x >> 1) + down(other_x) + 8 - (x & 1)) >> 4;
  }

  NG_PORTABLE void store_pixel(const GridOutput& out, const Place& place, int row, int column) const {
    const int x = out.grid.columns[column];
    const int y = out.grid.rows[row];
    const JpegTiling& tiling = place.tiling;
    const int luma = sample(0, JpegTiling::kLumaAcross, x - 8 * place.left, y - 8 * place.top);
    if (tiling.chroma_blocks() == 0) return store_rgb(out, row, column, luma, luma, luma);
    const int cb = chroma_at(place, tiling.luma_blocks(), x, y) - 128;
    const int cr = chroma_at(place, tiling.luma_blocks() + tiling.chroma_blocks(), x, y) - 128;
    const auto with = [luma](int scaled) { return luma + ((scaled + (1 << 15)) >> 16); };
    store_rgb(out, row, column, with(91881 * cr), with(-22554 * cb - 46802 * cr), with(116130 * cb));
  }

  std::int16_t blocks_[JpegTiling::kThreads][kBlockValues + 2];  // padded, so that each starts in another bank
  int rows_[2];                                                  // the tile's part of the grid
  int columns_[2];
};

}  // namespace nightglass::ops
// NOLINTEND(modernize-avoid-c-arrays)
