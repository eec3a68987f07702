#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/operations.h"

// The inner loops, written once over Highway and compiled for each instruction set. The kernels above them are
// ordinary C++ that decides what to compute where.
//
// Tensors are blocked: [channel block][row][column][lane], with as many lanes as a vector has. So a vector is one
// pixel of one block. Strides count floats.
namespace nightglass::cpu {

using Stride = std::ptrdiff_t;

/// Of a cache line.
inline constexpr Stride kLineFloats = 16;

/// The pixels of one register tile. With two vectors of filters that makes 12 sums, 2 weights and an input in 16
/// registers; with four, 29 in 32.
inline constexpr int kTilePixels = 6;

/// A run of pixels cut into register tiles of nearly equal size, since a tile of one or two would wait on latency.
struct PixelGroups {
  int count = 0;
  int size = 0;
  int larger = 0;  ///< So many of them come first, with one pixel more.

  explicit PixelGroups(int pixels)
      : count(ceil_div(pixels, kTilePixels)), size(pixels / count), larger(pixels % count) {}

  int pixels() const { return count * size + larger; }
  int size_of(int group) const { return size + (group < larger ? 1 : 0); }
};

/// What happens to finished sums. Pooling is the business of the microkernels that offer it.
struct Finish {
  ops::Epilogue epilogue;
  const float* residual = nullptr;  ///< Positioned as the output is.
  Stride residual_block = 0;
};

/// output[pixels][filters] = start + input[pixels][depth] x weights[depth][filters], for one panel of filters.
/// The depth comes in steps, each a run of adjacent floats in the input.
struct Gemm {
  PixelGroups groups;
  int steps = 0;
  int vectors = 0;  ///< Of filters, up to `Microkernels::panel_vectors`.

  const float* input = nullptr;
  Stride input_step = 0;
  Stride input_group = 0;  ///< 0 if each group's pixels follow the last one's.
  /// For an input that is not blocked: the length of a step, and the distance between pixels. Else both are a vector.
  int narrow_step = 0;
  Stride narrow_pixel = 0;
  /// So many floats at the end of the last step are padding, and need not be multiplied.
  int padding = 0;

  const float* weights = nullptr;
  /// The weights that will be wanted next. So many floats of them are fetched at every step, at most.
  const float* upcoming = nullptr;
  Stride upcoming_step = 0;

  float* output = nullptr;
  Stride output_block = 0;
  const float* start = nullptr;    ///< A value for each filter; null to add to the output.
  const Finish* finish = nullptr;  ///< Null if more will be added.
};

/// A tile of Winograd's algorithm: a rectangle of the output, and its place among the tiles of each point.
struct WinogradTile {
  int y = 0;
  int x = 0;
  Size size{};
  int slot = 0;
};

/// Tiles, and for one block of channels their vectors at each point: [row of points][column][slot][lane].
struct WinogradPoints {
  std::span<const WinogradTile> tiles;
  Size stride;  ///< Of the convolution.
  float* data = nullptr;
  Stride row = 0;
  Stride column = 0;
};

/// The vectors of filters in a WinogradProduct.
inline constexpr int kWinogradVectors = 2;

/// sums[tiles][filters] += input[tiles][channels] x weights[channels][filters], at one point.
struct WinogradProduct {
  int tiles = 0;  ///< Even with none, the weights are evaluated.
  int blocks = 0;
  Stride block = 0;  ///< From one to the next, in the input and in the sums.
  const float* input = nullptr;
  float* sums = nullptr;
  bool adds = false;  ///< If not, the sums start from zero.

  /// The weights are a polynomial in `node` with these planes as coefficients, from the constant one on. Unless that
  /// is all, its value is left in `evaluated`.
  std::array<const float*, 3> terms{};
  int degree = 0;
  float node = 0;
  float* evaluated = nullptr;

  /// The weights that will be wanted next. So many floats of them are fetched for each channel of each register tile.
  const float* upcoming = nullptr;
  Stride upcoming_step = 0;
};

/// One block of channels.
template <class Float>
struct Plane {
  Float* data = nullptr;
  int height = 0;
  int width = 0;
};

/// The vectors at from[sources[i]], or zeros where the source is negative.
struct Gathered {
  const float* from = nullptr;
  const std::int32_t* sources = nullptr;
};

struct DepthwiseRow {
  const float* input = nullptr;  ///< The first window's corner, in a copy with its padding.
  Stride input_row = 0;
  const float* weights = nullptr;  ///< The bias, then each tap.
  float* output = nullptr;
  int pixels = 0;
};

/// The same for a 3x3 window with one pixel of padding, read where it lies.
struct Depthwise3x3Row {
  std::array<const float*, 3> rows{};  ///< Of the input, or of zeros.
  int width = 0;                       ///< Of the input.
  const float* weights = nullptr;
  float* output = nullptr;
};

/// sums[channel][filter] += Σ input[channel]·delta[filter] over a rectangle of pixels.
struct WeightGradient {
  /// 12 sums, 3 deltas and an input fill 16 registers.
  static constexpr int kMostChannels = 4;
  static constexpr int kMostVectors = 3;

  int channels = 1;
  int vectors = 1;
  int rows = 0;
  int columns = 0;
  const float* delta = nullptr;
  Stride delta_block = 0;
  Stride delta_row = 0;
  const float* input = nullptr;
  Stride input_pixel = 0;
  Stride input_row = 0;
  float* sums = nullptr;
};

struct Microkernels {
  const char* name;
  int lanes;
  int panel_vectors;
  int winograd_tiles;  ///< The most in one register tile.

  void (*gemm)(const Gemm& gemm);

  /// From each tile's window to its points.
  void (*winograd_input)(Plane<const float> input, int padding, const WinogradPoints& points);
  /// Advances `WinogradProduct::upcoming`.
  void (*winograd_product)(WinogradProduct& product);
  /// From each tile's sums to the output. `output` has the size before any pooling.
  void (*winograd_output)(const WinogradPoints& sums, const float* bias, const Finish& finish, Plane<float> output);

  void (*depthwise)(const ops::Convolution& op, const DepthwiseRow& row, const Finish& finish);
  /// The stride is 1 or 2.
  void (*depthwise_3x3)(int stride, const Depthwise3x3Row& row, const Finish& finish);

  // These count vectors. Input and output may be the same.

  /// Puts vector i at to[offsets[i]].
  void (*gather)(const Gathered& vectors, float* to, const std::int32_t* offsets, int count);
  void (*activate)(ops::Activation activation, const float* from, float* to, Stride count);
  void (*add)(const float* a, const float* b, float* to, Stride count);
  /// `factor_stride` is a vector, or 0 to repeat one.
  void (*scale)(const float* from, const float* factors, Stride factor_stride, float* to, Stride count);
  void (*average)(const float* from, Stride count, float* to);
  void (*upsample_row)(const ops::Upsample& op, const float* from, int count, float* to);
  /// One row of max pooling over `rows` rows of input. `scratch` holds a row.
  void (*max_pool_row)(const ops::Pool& op, Plane<const float> rows, float* scratch, float* to, int count);
  /// rules[0]·σ(v) + rules[1]·v + rules[2], each rule a vector, from one block to a plane for each of its channels.
  void (*head_to_planes)(const float* from, const float* rules, int channels, Stride count, float* to, Stride plane);
  /// Over so many vectors, for each lane by itself.
  void (*softmax)(float* values, int count);

  /// Lists, in any order, the indices of the values that are `lowest` or more, and returns how many. This counts
  /// floats.
  int (*find_at_least)(const float* values, int count, float lowest, std::int32_t* indices);

  // For training. Factors, shifts and centres are one vector each.

  /// to = factor·from + shift
  void (*affine)(const float* from, const float* factor, const float* shift, float* to, Stride count);
  /// to[i·stride] = from[i]
  void (*spread)(const float* from, int count, float* to, int stride);
  /// to += factor·from
  void (*add_scaled)(const float* from, const float* factor, float* to, Stride count);
  /// Two vectors: Σ(a - its centre), and Σ(a - its centre)·(b - its centre).
  void (*moments)(const float* a, const float* a_centre, const float* b, const float* b_centre, Stride count,
                  float* out);
  /// to = delta times the activation's slope at `values`
  void (*activation_gradient)(ops::Activation activation, const float* values, const float* delta, float* to,
                              Stride count);
  void (*max_pool_gradient)(const ops::Pool& op, Plane<const float> delta, Plane<const float> input, float* to);
  void (*weight_gradient)(const WeightGradient& job);
  /// For a depthwise kernel: one vector of sums, each lane with the same lane of the input.
  void (*depthwise_weight_gradient)(const WeightGradient& job);
};

/// For the best instruction set that this processor has.
const Microkernels& microkernels();

}  // namespace nightglass::cpu
