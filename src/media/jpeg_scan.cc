#include "media/jpeg_scan.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <span>

// It needs <cstdio>.
#include <jpeglib.h>

namespace nightglass {
namespace {

/// The places of a block's coefficients, in the stream's order: along the diagonals, up and down in turn.
constexpr std::array<std::uint16_t, DCTSIZE2> kZigzag = [] {
  std::array<std::uint16_t, DCTSIZE2> places{};
  std::size_t next = 0;
  for (int diagonal = 0; diagonal < 2 * DCTSIZE - 1; ++diagonal) {
    for (int i = std::max(diagonal - DCTSIZE + 1, 0); i <= std::min(diagonal, DCTSIZE - 1); ++i) {
      const int row = diagonal % 2 == 1 ? i : diagonal - i;
      places[next++] = static_cast<std::uint16_t>(DCTSIZE * row + diagonal - row);
    }
  }
  return places;
}();

/// False for a table that is absent, or that libjpeg would refuse.
bool read_code(std::span<JHUFF_TBL* const> tables, int number, bool is_dc, ops::HuffmanCode& code) {
  const JHUFF_TBL* table = number < NUM_HUFF_TBLS ? tables[number] : nullptr;
  if (table == nullptr) return false;
  int next = 0;
  int symbols = 0;
  for (int length = 1; length <= ops::HuffmanCode::kLongest; ++length, next *= 2) {
    code.offsets[length - 1] = symbols - next;
    symbols += table->bits[length];
    next += table->bits[length];
    if (next >= 1 << length || symbols > 256) return false;
    code.limits[length - 1] = next << (ops::HuffmanCode::kLongest - length);
  }
  std::copy_n(table->huffval, symbols, code.symbols);
  return !is_dc || std::all_of(code.symbols, code.symbols + symbols, [](int symbol) { return symbol < 16; });
}

bool is_usual_baseline(const jpeg_decompress_struct& codec) {
  // libjpeg does not interpolate the chroma of narrower ones.
  constexpr unsigned kLeastWidth = 5;
  const bool is_one_scan = codec.progressive_mode == 0 && codec.comps_in_scan == codec.num_components;
  if (!is_one_scan || codec.arith_code != 0 || codec.data_precision != 8 || codec.image_width < kLeastWidth)
    return false;
  if (codec.Ss != 0 || codec.Se != DCTSIZE2 - 1 || codec.Ah != 0 || codec.Al != 0) return false;
  if (codec.jpeg_color_space == JCS_GRAYSCALE) return true;
  if (codec.jpeg_color_space != JCS_YCbCr) return false;
  const jpeg_component_info* parts = codec.comp_info;
  for (int c = 0; c < 3; ++c) {
    const int most = c == 0 ? 2 : 1;
    if (codec.cur_comp_info[c] != parts + c || parts[c].h_samp_factor > most || parts[c].v_samp_factor > most)
      return false;
  }
  return parts[1].dc_tbl_no == parts[2].dc_tbl_no && parts[1].ac_tbl_no == parts[2].ac_tbl_no;
}

bool read_format(const jpeg_decompress_struct& codec, ops::JpegFormat& format) {
  const jpeg_component_info* parts = codec.comp_info;
  format.size = {static_cast<int>(codec.image_width), static_cast<int>(codec.image_height)};
  format.components = codec.num_components;
  // A grey picture's blocks are not grouped, whatever its header says.
  format.luma = format.components == 1 ? Size{1, 1} : Size{parts->h_samp_factor, parts->v_samp_factor};
  format.mcus_across = ceil_div(format.size.width, DCTSIZE * format.luma.width);
  format.blocks_in_mcu = format.luma.width * format.luma.height + format.components - 1;
  format.blocks =
      format.mcus_across * ceil_div(format.size.height, DCTSIZE * format.luma.height) * format.blocks_in_mcu;
  format.blocks_in_interval =
      codec.restart_interval > 0 ? codec.restart_interval * format.blocks_in_mcu : format.blocks;
  for (int c = 0; c < format.components; ++c) {
    const int number = parts[c].quant_tbl_no;
    const JQUANT_TBL* steps = number < NUM_QUANT_TBLS ? codec.quant_tbl_ptrs[number] : nullptr;
    if (steps == nullptr) return false;
    std::ranges::transform(kZigzag, format.coefficients[c],
                           [&](std::uint16_t place) { return ops::Coefficient{place, steps->quantval[place]}; });
    ops::HuffmanCode* codes = format.codes + (c > 0 ? 2 : 0);
    if (!read_code(codec.dc_huff_tbl_ptrs, parts[c].dc_tbl_no, true, codes[0]) ||
        !read_code(codec.ac_huff_tbl_ptrs, parts[c].ac_tbl_no, false, codes[1])) {
      return false;
    }
  }
  return true;
}

/// Returns whether the closing marker follows, after the right restart markers and no others.
bool find_markers(std::span<const std::uint8_t> rest, JpegScan& scan) {
  const std::size_t intervals = ceil_div(scan.format.blocks, scan.format.blocks_in_interval);
  std::size_t left_out = 0;
  for (std::size_t next = 0; const void* found = std::memchr(rest.data() + next, 0xFF, rest.size() - next);) {
    const std::size_t at = static_cast<const std::uint8_t*>(found) - rest.data();
    next = at + 2;
    if (next > rest.size()) break;
    const int marker = rest[at + 1];
    if (marker == 0) {
      ++left_out;
      continue;
    }
    const std::size_t interval = scan.interval_ends.size();
    scan.interval_ends.push_back(8 * (at - left_out));
    scan.stuffed = rest.first(at);
    if (interval + 1 == intervals) return marker == JPEG_EOI && at > left_out;
    if (marker != JPEG_RST0 + static_cast<int>(interval % 8)) break;
    left_out += 2;
  }
  return false;
}

}  // namespace

std::optional<JpegScan> extract_scan(const jpeg_decompress_struct& codec) {
  const std::span<const std::uint8_t> rest(codec.src->next_input_byte, codec.src->bytes_in_buffer);
  if (!is_usual_baseline(codec)) return std::nullopt;
  JpegScan scan{};
  if (!read_format(codec, scan.format) || !find_markers(rest, scan)) return std::nullopt;
  return scan;
}

}  // namespace nightglass
