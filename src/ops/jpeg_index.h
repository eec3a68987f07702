#pragma once

#include <cstdint>

#include "ops/huffman.h"

// The first half of decoding a JPEG in parallel: finding where each 8x8 block starts in the Huffman stream.
//
// Each thread takes a piece of the stream, and guesses that an MCU starts there. A decoder that starts at a wrong place
// soon falls into step with the right one. So the threads decode again from where their left neighbours ended, until
// nothing changes. A prefix sum then gives each piece its first block's number and DC values.
//
// Whatever is not exactly as the standard has it counts as a failure, and is left to libjpeg.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is for the host
namespace nightglass::ops {

/// Runs `body` on each thread of a CUDA thread block and waits for all. The host runs them in turn, for tests.
/// Returns whether any call returned true.
template <class Body>
NG_PORTABLE bool on_any_thread([[maybe_unused]] int threads, const Body& body) {
#if defined(__CUDA_ARCH__)
  return __syncthreads_or(body(static_cast<int>(threadIdx.x))) != 0;
#else
  bool any = false;
  for (int thread = 0; thread < threads; ++thread) any |= body(thread);
  return any;
#endif
}

template <class Body>
NG_PORTABLE void on_each_thread(int threads, const Body& body) {
  on_any_thread(threads, [&](int thread) {
    body(thread);
    return false;
  });
}

/// A JpegScan in a device's memory, with room for what the decoder finds.
struct JpegJob {
  const JpegFormat* format;
  const std::uint32_t* words;
  const std::uint32_t* interval_ends;  ///< With one more after the last.
  int intervals;

  HuffmanLookup* lookup;
  std::uint32_t* starts;  ///< For each block, the bit at which its AC coefficients start.
  std::int16_t* dcs;      ///< For each block.
  bool* is_indexed;
  GridOutput output;
};

/// The shared memory and the work of the one thread block that indexes a picture.
class JpegIndexer {
 public:
  static constexpr int kThreads = 512;

  /// Returns whether the stream is sound. The same goes into `is_indexed`.
  NG_PORTABLE bool run(const JpegJob& job) {
    on_each_thread(kThreads, [&](int thread) { lookup_.fill(*job.format, thread, kThreads); });
    const Pieces pieces(job.interval_ends[job.intervals - 1]);
    const bool is_sound = synchronise(job, pieces) && record(job, pieces);
    on_each_thread(kThreads, [&](int thread) {
      for (int i = thread; i < static_cast<int>(sizeof lookup_); i += kThreads) {
        reinterpret_cast<std::uint8_t*>(job.lookup)[i] = reinterpret_cast<const std::uint8_t*>(&lookup_)[i];
      }
      if (thread == 0) *job.is_indexed = is_sound;
    });
    return is_sound;
  }

 private:
  struct Pieces {
    static constexpr std::uint32_t kLeastBits = 256;
    std::uint32_t total_bits;
    std::uint32_t bits;
    int count;

    NG_PORTABLE explicit Pieces(std::uint32_t total)
        : total_bits(total),
          bits(greater(ceil_div(total, kThreads), +kLeastBits)),
          count(static_cast<int>(ceil_div(total, bits))) {}
    NG_PORTABLE std::uint32_t end(int piece) const { return lesser((piece + 1) * bits, total_bits); }
  };

  /// The decoder's state between two symbols.
  struct Cursor {
    std::uint32_t bit;
    std::int16_t block;  ///< In its MCU.
    std::int16_t coefficient;

    NG_PORTABLE bool starts_mcu() const { return block == 0 && coefficient == 0; }
  };

  /// What a stretch of the stream adds up to. A wrong guess gives any values, so they wrap round.
  struct Sums {
    std::uint32_t blocks;
    std::uint32_t dc[3];
    bool restarted;  ///< Then the DC values count from the last restart.

    NG_PORTABLE Sums after(const Sums& before) const {
      Sums both = *this;
      both.blocks += before.blocks;
      both.restarted |= before.restarted;
      for (int c = 0; c < 3; ++c) both.dc[c] += restarted ? 0 : before.dc[c];
      return both;
    }

    /// Returns the component's new DC value. No index varies, which keeps the sums in registers.
    NG_PORTABLE std::int32_t add(int component, int difference) {
      std::uint32_t sum = 0;
      for (int c = 0; c < 3; ++c) {
        if (c == component) sum = dc[c] += difference;
      }
      return static_cast<std::int32_t>(sum);
    }
  };

  /// The first interval that does not end before `bit`.
  static NG_PORTABLE int interval_at(const JpegJob& job, std::uint32_t bit) {
    return first_not_less(job.interval_ends, job.intervals - 1, bit);
  }

  /// Decodes the symbols that start before `end`. With `kRecords` it notes the blocks, and returns whether all is well.
  template <bool kRecords>
  NG_PORTABLE bool walk(const JpegJob& job, std::uint32_t end, Cursor& cursor, Sums& sums) const {
    const JpegFormat& format = *job.format;
    const int luma_blocks = format.luma.width * format.luma.height;
    const int blocks_in_mcu = format.blocks_in_mcu;
    const std::uint32_t blocks = format.blocks;
    std::uint32_t bit = cursor.bit;
    int block = cursor.block;
    int coefficient = cursor.coefficient;
    int interval = interval_at(job, bit);
    std::uint32_t interval_end = job.interval_ends[interval];
    BitReader reader(job.words, bit);
    bool is_sound = true;
    while (bit < end) {
      const std::uint32_t window = reader.window(bit);
      const JpegSymbol symbol = lookup_(block >= luma_blocks, coefficient == 0, window);
      // Intervals are padded with ones, and no code is all ones.
      if (bit + symbol.bits() > interval_end) {
        const std::uint32_t expected = lesser((interval + 1) * format.blocks_in_interval, blocks);
        is_sound &= block == 0 && coefficient == 0 && interval_end - bit < 8 && sums.blocks == expected;
        bit = interval_end;
        block = coefficient = 0;
        sums = {sums.blocks, {}, true};
        interval_end = job.interval_ends[++interval];
        continue;
      }
      bit += symbol.bits();
      if (coefficient == 0) {
        const std::int32_t dc = sums.add(greater(block - luma_blocks + 1, 0), symbol.value(window));
        if (kRecords && sums.blocks < blocks) {
          job.starts[sums.blocks] = bit;
          job.dcs[sums.blocks] = static_cast<std::int16_t>(dc);
          is_sound &= dc == static_cast<std::int16_t>(dc);
        }
        ++sums.blocks;
      }
      coefficient += symbol.advance();
      if (coefficient >= kBlockValues) {
        is_sound &= coefficient == kBlockValues || !symbol.has_value();
        coefficient = 0;
        block = block + 1 == blocks_in_mcu ? 0 : block + 1;
      }
    }
    cursor = {bit, static_cast<std::int16_t>(block), static_cast<std::int16_t>(coefficient)};
    return !kRecords || is_sound;
  }

  /// Gives up on a stream that stays out of step for long, as a wide area of one colour can make it. One thread of a
  /// GPU is far slower than the host.
  NG_PORTABLE bool synchronise(const JpegJob& job, const Pieces& pieces) {
    constexpr std::uint32_t kMostSerialBits = 256 << 10;
    constexpr std::uint32_t kLeastRounds = 16;
    on_each_thread(kThreads, [&](int piece) {
      entries_[piece] = {piece * pieces.bits, 0, 0};
      is_stale_[piece] = piece < pieces.count;
      sums_[0][piece] = {};
    });
    for (std::uint32_t round = greater(kMostSerialBits / pieces.bits, +kLeastRounds); round > 0; --round) {
      on_each_thread(kThreads, [&](int piece) {
        if (!is_stale_[piece]) return;
        Cursor cursor = entries_[piece];
        Sums sums{};
        walk<false>(job, pieces.end(piece), cursor, sums);
        exits_[piece] = cursor;
        sums_[0][piece] = sums;
      });
      const bool changed = on_any_thread(kThreads, [&](int piece) {
        if (piece == 0 || piece >= pieces.count) return is_stale_[piece] = false;
        const Cursor was = entries_[piece];
        const Cursor is = entries_[piece] = exits_[piece - 1];
        return is_stale_[piece] = was.bit != is.bit || was.block != is.block || was.coefficient != is.coefficient;
      });
      if (!changed) return true;
    }
    return false;
  }

  NG_PORTABLE bool record(const JpegJob& job, const Pieces& pieces) {
    int side = 0;
    for (int reach = 1; reach < pieces.count; reach *= 2, side ^= 1) {
      on_each_thread(kThreads, [&](int piece) {
        const Sums* from = sums_[side];
        sums_[side ^ 1][piece] = piece < reach ? from[piece] : from[piece].after(from[piece - reach]);
      });
    }
    return !on_any_thread(kThreads, [&](int piece) {
      if (piece >= pieces.count) return false;
      Cursor cursor = entries_[piece];
      Sums sums = piece == 0 ? Sums{} : sums_[side][piece - 1];
      if (!walk<true>(job, pieces.end(piece), cursor, sums)) return true;
      return piece == pieces.count - 1 && !(cursor.starts_mcu() && sums.blocks == job.format->blocks);
    });
  }

  HuffmanLookup lookup_;
  Cursor entries_[kThreads];
  Cursor exits_[kThreads];
  Sums sums_[2][kThreads];
  bool is_stale_[kThreads];  // its exit and sums are not those of its entry
};

}  // namespace nightglass::ops
// NOLINTEND(modernize-avoid-c-arrays)
