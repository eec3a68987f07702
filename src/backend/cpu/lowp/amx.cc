// The GEMM on Intel's AMX. Each of its eight tile registers holds 16 rows of 16 words. Four have the sums of 32 pixels
// and 32 filters, two the input, and two the weights.

#include "backend/cpu/lowp/amx.h"

#include <array>

#include "base/os.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace nightglass::cpu::lowp {

#if defined(__x86_64__)

namespace {

constexpr int kTileRows = 16;
constexpr Stride kTileRowBytes = 64;
constexpr Stride kTileWords = 256;

// The compiler's intrinsics do not say that they touch memory.

template <int kTile>
void load_tile(const void* first, Stride stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(first), "r"(stride), "i"(kTile) : "memory");
}

/// For what passes through once, and should not push the rest out of the first-level cache.
template <int kTile>
void stream_tile(const void* first, Stride stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(first), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
void store_tile(void* first, Stride stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(first), "r"(stride), "i"(kTile) : "memory");
}

template <ElementType kType, int kSums, int kInput, int kWeights>
void multiply_tile() {
  if constexpr (kType == ElementType::uint8) {  // NOLINT(bugprone-branch-clone): the instructions differ
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kInput), "i"(kWeights));
  } else {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kInput), "i"(kWeights));
  }
}

/// One or two tiles of pixels by one or two of filters.
template <ElementType kType, bool kLower, bool kRight>
void multiply_block(Gemm& gemm, int first_pixel, int first_vector) {
  const Stride vector_words = std::ssize(gemm.segments) * gemm.words * kTileRows;
  const float* weights = gemm.weights + first_vector * vector_words;
  const float* const start = gemm.start + first_vector * kTileRows;
  const Stride pixel = gemm.pixel;
  const Stride upcoming_bytes = gemm.upcoming_step * kTileRows / ceil_div(gemm.vectors, 2);
  const std::byte* upcoming = gemm.upcoming;
  const bool streams = vector_words * kWordBytes > 4096;

  load_tile<0>(start, 0);
  if constexpr (kRight) load_tile<1>(start + kTileRows, 0);
  if constexpr (kLower) load_tile<2>(start, 0);
  if constexpr (kLower && kRight) load_tile<3>(start + kTileRows, 0);
  for (const Stride segment : gemm.segments) {
    const std::byte* input = gemm.input + first_pixel * pixel + segment;
    for (int word = gemm.words; word > 0; word -= kTileRows, input += kTileRowBytes, weights += kTileWords) {
      load_tile<4>(input, pixel);
      streams ? stream_tile<6>(weights, kTileRowBytes) : load_tile<6>(weights, kTileRowBytes);
      multiply_tile<kType, 0, 4, 6>();
      if constexpr (kRight) {
        streams ? stream_tile<7>(weights + vector_words, kTileRowBytes)
                : load_tile<7>(weights + vector_words, kTileRowBytes);
        multiply_tile<kType, 1, 4, 7>();
      }
      if constexpr (kLower) {
        load_tile<5>(input + kTileRows * pixel, pixel);
        multiply_tile<kType, 2, 5, 6>();
      }
      if constexpr (kLower && kRight) multiply_tile<kType, 3, 5, 7>();
      for (Stride at = 0; at < upcoming_bytes; at += kTileRowBytes) __builtin_prefetch(upcoming + at, 0, 2);
      upcoming += upcoming_bytes;
    }
  }
  gemm.upcoming = upcoming;

  const Stride row = Stride{gemm.vectors} * kTileRows;
  float* const sums = gemm.sums + first_pixel * row + first_vector * kTileRows;
  store_tile<0>(sums, row * kWordBytes);
  if constexpr (kRight) store_tile<1>(sums + kTileRows, row * kWordBytes);
  if constexpr (kLower) store_tile<2>(sums + kTileRows * row, row * kWordBytes);
  if constexpr (kLower && kRight) store_tile<3>(sums + kTileRows * row + kTileRows, row * kWordBytes);
}

template <ElementType kType>
void multiply_on_tiles(Gemm& gemm) {
  constexpr std::array kBlocks{multiply_block<kType, false, false>, multiply_block<kType, false, true>,
                               multiply_block<kType, true, false>, multiply_block<kType, true, true>};
  for (int pixel = 0; pixel < gemm.pixels; pixel += 2 * kTileRows) {
    for (int vector = 0; vector < gemm.vectors; vector += 2) {
      kBlocks[(pixel + kTileRows < gemm.pixels ? 2 : 0) + (vector + 1 < gemm.vectors ? 1 : 0)](gemm, pixel, vector);
    }
  }
}

bool has_amx() {
  constexpr unsigned kBf16TileAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kBf16TileAndInt8) == kBf16TileAndInt8 && os::allow_amx();
}

}  // namespace

std::vector<Multiplier> amx_multipliers() {
  if (!has_amx()) return {};
  return {{"AMX", ElementType::uint8, multiply_on_tiles<ElementType::uint8>, true},
          {"AMX", ElementType::bfloat16, multiply_on_tiles<ElementType::bfloat16>, true}};
}

TileRegisters::TileRegisters(const Multiplier* multiplier) : is_amx_(multiplier != nullptr && multiplier->is_amx) {
  struct alignas(64) Configuration {
    std::array<std::uint8_t, 16> palette{1};
    std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Configuration kConfiguration{};
  if (is_amx_) asm volatile("ldtilecfg %0" : : "m"(kConfiguration));
}

TileRegisters::~TileRegisters() {
  if (is_amx_) asm volatile("tilerelease");
}

#else

std::vector<Multiplier> amx_multipliers() {
  return {};
}

TileRegisters::TileRegisters(const Multiplier* multiplier) : is_amx_(multiplier != nullptr && multiplier->is_amx) {}
TileRegisters::~TileRegisters() = default;

#endif

}  // namespace nightglass::cpu::lowp
