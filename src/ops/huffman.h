#pragma once

#include <cstdint>

#include "ops/coded_picture.h"

// Reading JPEG's Huffman codes, on the host and in CUDA.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is for the host
namespace nightglass::ops {

inline constexpr int kBlockValues = 64;

/// A Huffman code's meaning, in 16 bits.
class JpegSymbol {
 public:
  JpegSymbol() = default;
  NG_PORTABLE JpegSymbol(int code_bits, int value_bits, int advance)
      : packed_(static_cast<std::uint16_t>((code_bits + value_bits) | value_bits << 5 | advance << 9)) {}

  /// Of the code and the value after it.
  NG_PORTABLE int bits() const { return packed_ & 31; }
  NG_PORTABLE bool has_value() const { return value_bits() != 0; }
  /// The coefficients that it covers. Its value is the last one's.
  NG_PORTABLE int advance() const { return packed_ >> 9; }

  /// `window` starts with the code.
  NG_PORTABLE int value(std::uint32_t window) const {
    const int range = 1 << value_bits();
    const int stored = static_cast<int>(window >> (32 - bits())) & (range - 1);
    return 2 * stored < range ? stored - range + 1 : stored;
  }

 private:
  NG_PORTABLE int value_bits() const { return packed_ >> 5 & 15; }

  std::uint16_t packed_;
};

/// The symbol that 16 bits start with, given that its code has at least `kShortest` bits. Bits that are no code give
/// one that overruns any block.
template <int kShortest>
NG_PORTABLE JpegSymbol find_symbol(const HuffmanCode& code, bool is_dc, std::uint32_t start) {
  int length = kShortest;
  for (int i = kShortest - 1; i < HuffmanCode::kLongest; ++i) length += start >= code.limits[i] ? 1 : 0;
  if (length > HuffmanCode::kLongest) return {HuffmanCode::kLongest, 1, kBlockValues + 1};
  const int symbol = code.symbols[static_cast<int>(start >> (16 - length)) + code.offsets[length - 1]];
  const int zeros = symbol >> 4;
  const int value_bits = symbol & 15;
  const bool ends_block = !is_dc && value_bits == 0 && zeros != 15;
  return {length, value_bits, ends_block ? kBlockValues : zeros + 1};
}

/// The four codes, with a table for the symbols of their short ones.
struct HuffmanLookup {
  static constexpr int kBits = 10;
  JpegSymbol symbols[4 << kBits];  ///< Of no bits, where the code is longer.
  HuffmanCode codes[4];

  NG_PORTABLE void fill(const JpegFormat& format, int thread, int threads) {
    for (int i = thread; i < 4 << kBits; i += threads) {
      const HuffmanCode& code = format.codes[i >> kBits];
      const std::uint32_t start = (i << (16 - kBits)) & 0xFFFF;
      const bool is_short = start < code.limits[kBits - 1];
      symbols[i] = is_short ? find_symbol<1>(code, (i >> kBits) % 2 == 0, start) : JpegSymbol(0, 0, 0);
    }
    for (int i = thread; i < static_cast<int>(sizeof codes); i += threads) {
      reinterpret_cast<std::uint8_t*>(codes)[i] = reinterpret_cast<const std::uint8_t*>(format.codes)[i];
    }
  }

  NG_PORTABLE JpegSymbol operator()(bool is_chroma, bool is_dc, std::uint32_t window) const {
    const int code = (is_chroma ? 2 : 0) + (is_dc ? 0 : 1);
    const JpegSymbol known = symbols[(code << kBits) + (window >> (32 - kBits))];
    return known.bits() != 0 ? known : find_symbol<kBits + 1>(codes[code], is_dc, window >> 16);
  }
};

/// Reads a stream with its highest bits first, on a little-endian processor.
class BitReader {
 public:
  /// It loads this far past the stream's last word.
  static constexpr int kWordsAhead = 3;

  NG_PORTABLE BitReader(const std::uint32_t* words, std::uint32_t bit)
      : words_(words),
        at_(bit / 32),
        high_(swapped(words[at_])),
        low_(swapped(words[at_ + 1])),
        next_(words[at_ + 2]) {}

  /// The 32 bits from `bit` on, which is less than 32 past the one before.
  NG_PORTABLE std::uint32_t window(std::uint32_t bit) {
    if (bit / 32 != at_) {
      high_ = low_;
      low_ = swapped(next_);
      next_ = words_[++at_ + 2];
    }
#if defined(__CUDA_ARCH__)
    return __funnelshift_l(low_, high_, bit);
#else
    return static_cast<std::uint32_t>((std::uint64_t{high_} << 32 | low_) << (bit % 32) >> 32);
#endif
  }

 private:
  static NG_PORTABLE std::uint32_t swapped(std::uint32_t word) {
#if defined(__CUDA_ARCH__)
    return __byte_perm(word, 0, 0x0123);
#else
    return __builtin_bswap32(word);
#endif
  }

  const std::uint32_t* words_;
  std::uint32_t at_;
  std::uint32_t high_;
  std::uint32_t low_;
  std::uint32_t next_;  // loaded early, so that its latency is hidden
};

}  // namespace nightglass::ops
// NOLINTEND(modernize-avoid-c-arrays)
