#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "backend/cpu/microkernels.h"
#include "ops/layout.h"

// The inner loops for low precision: int8 and bf16.
//
// Tensors of these types are channels-last. The processor's dot products take a word of 32 bits at a time, which holds
// four channels of int8 or two of bf16, and add to a sum of 32 bits. So all that is above `Multiplier` counts words,
// and is written once for both types. Words and sums are declared as floats, whatever they hold.
namespace nightglass::cpu::lowp {

inline constexpr Stride kWordBytes = 4;

/// Pixels of any type and layout. Strides count bytes, and a block has as many channels as a vector has floats.
struct Pixels {
  std::byte* data = nullptr;
  Stride pixel = 0;
  Stride block = 0;
  ElementType type = ElementType::float32;
  ops::Quantization quantization{};

  Pixels at(Stride pixels, int blocks = 0) const {
    return {data + pixels * pixel + blocks * block, pixel, block, type, quantization};
  }
  float* floats() const { return reinterpret_cast<float*>(data); }
};

/// sums[pixels][filters] = start + input[pixels][depth] x weights[depth][filters], for one panel of filters.
/// It may compute more pixels, up to a multiple of `Multiplier::pixel_step`.
struct Gemm {
  const std::byte* input = nullptr;
  Stride pixel = 0;
  int pixels = 0;
  std::span<const Stride> segments{};  ///< The depth is runs of adjacent words, which start so many bytes into a pixel.
  int words = 0;                       ///< Of each segment.

  const float* weights = nullptr;
  int vectors = 0;  ///< Of filters.
  const float* start = nullptr;
  float* sums = nullptr;

  /// The weights that are wanted next. So many bytes of them are fetched for each word that is multiplied.
  const std::byte* upcoming = nullptr;
  Stride upcoming_step = 0;
};

/// One way to multiply one type, by one set of instructions.
struct Multiplier {
  std::string_view name;
  ElementType type;
  /// Advances `Gemm::upcoming`.
  void (*multiply)(Gemm& gemm);
  /// Weights are [vector][word][lane] for AMX, and [word][vector][lane] otherwise.
  bool is_amx = false;
  /// What it subtracts from each input byte, where only signed bytes can be multiplied.
  int input_bias = 0;

  int tile_pixels() const { return is_amx ? 32 : kTilePixels; }
  int pixel_step() const { return is_amx ? 16 : 2; }
  int word_step() const { return is_amx ? 16 : 1; }
};

/// The way from sums to a tensor.
struct Output {
  int vectors = 0;
  const float* scale = nullptr;  ///< For each filter. Null if the sums are floats.
  const float* bias = nullptr;
  ops::Epilogue epilogue{};
  Pixels residual{};
  Pixels to{};

  Output at(Stride pixels) const { return {vectors, scale, bias, epilogue, residual.at(pixels), to.at(pixels)}; }
};

/// In Winograd's algorithm, a tile of 2x2 outputs takes 16 products in place of 36, and one of 3x3 takes 25 in place of
/// 81. Only bf16 has the larger one.
constexpr int window_of(int tile) {
  return tile + 2;
}
constexpr int points_of(int tile) {
  return window_of(tile) * window_of(tile);
}

/// Along each axis, the smaller tile has the points 0, 1, -1 and infinity. The larger has ±these two and infinity,
/// which lose a third less to rounding than any five with 0 among them.
inline constexpr float kNear = 0.375F;
inline constexpr float kFar = 1.25F;

/// One window's way to its points.
struct WinogradInput {
  int tile = 0;
  std::array<const std::byte*, points_of(3)> pixels{};
  int blocks = 0;  ///< An even number.
  std::byte* points = nullptr;
  Stride point_stride = 0;
  // For int8, where each point of each window gets a scale of its own, to fit 8 bits again. Its zero point is 128.
  int zero_point = 0;
  std::int16_t* spare = nullptr;  ///< Room for all points.
  float* scales = nullptr;
};

/// From the sums of tiles that lie side by side to rows of float sums.
struct WinogradOutput {
  int tile = 0;
  const float* sums = nullptr;
  Stride point_stride = 0;
  int tiles = 0;
  int vectors = 0;
  const float* input_scales = nullptr;   ///< [tile][point]. Null for bf16.
  const float* weight_scales = nullptr;  ///< [point][filter]
  float* rows = nullptr;
  Stride row_stride = 0;
};

struct Microkernels {
  /// Those that this processor has, best first.
  std::vector<Multiplier> multipliers;

  /// Converts, and gives each pixel the maximum of `count` pixels that lie `stride` bytes apart.
  void (*transfer)(const Pixels& from, const Pixels& to, int pixels, int blocks, int count, Stride stride);
  /// Replaces the start of `top` by the maxima of 2x2 sums.
  void (*pool_sums)(float* top, const float* bottom, int pooled_pixels, const Output& output);
  /// Uses the sums up.
  void (*finish)(float* sums, int pixels, const Output& output);
  /// Null where vectors are too short.
  void (*winograd_input)(ElementType type, const WinogradInput& input);
  void (*winograd_output)(const WinogradOutput& output);

  void convert(const Pixels& from, const Pixels& to, int pixels, int blocks) const {
    transfer(from, to, pixels, blocks, 1, 0);
  }
};

/// For the same instruction set as `cpu::microkernels`.
const Microkernels& microkernels();

}  // namespace nightglass::cpu::lowp
