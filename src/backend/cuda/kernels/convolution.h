#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/view.h"
#include "ops/operations.h"

// A convolution is an implicit GEMM: a matmul whose im2col matrix is gathered on the way and never stored. A row is a
// position of the window, a column is a filter, and the sum runs over the window's taps and channels in chunks of 16
// bytes. With a pooling epilogue, the four positions of each 2x2 block are consecutive rows.
namespace nightglass::cuda {

inline constexpr int kChunkBytes = 16;
/// One step of the sum takes a cache line from each row and each filter.
inline constexpr int kStepChunks = 8;
inline constexpr int kStepBytes = kStepChunks * kChunkBytes;
inline constexpr int kMaxStages = 8;
/// The largest cluster that every GPU allows.
inline constexpr int kMaxSplits = 8;

/// The order of the sum: by runs of channels, then by taps, then along the run. Taps that follow each other thus read
/// the same cache lines. A filter's weights are in this order, padded with zeros to whole steps.
struct SumOrder {
  struct Term {
    int row;  ///< In the window.
    int column;
    int chunk;  ///< Of the pixel's channels.
  };

  Divisor run;           ///< Chunks.
  Divisor run_by_taps;   ///< Chunks.
  Divisor window_width;  ///< Taps.
  int chunks = 0;

  SumOrder() = default;
  SumOrder(Size window, int pixel_chunks)
      : run(pixel_chunks % (kStepChunks / 2) == 0 ? std::gcd(pixel_chunks, kStepChunks) : pixel_chunks),
        run_by_taps(run.value() * window.width * window.height),
        window_width(window.width),
        chunks(pixel_chunks * window.width * window.height) {}

  NG_PORTABLE int steps() const { return ceil_div(chunks, kStepChunks); }
  NG_PORTABLE Term term(int chunk) const {
    const auto [runs, rest] = run_by_taps.divide(chunk);
    const auto [tap, along] = run.divide(rest);
    const auto [row, column] = window_width.divide(tap);
    return {row, column, runs * run.value() + along};
  }
  /// The reverse, with the taps counted along the window's rows.
  NG_PORTABLE int chunk_of(int tap, int pixel_chunk) const {
    const auto [runs, along] = run.divide(pixel_chunk);
    return runs * run_by_taps.value() + tap * run.value() + along;
  }
};

/// The part of the GEMM that a thread block computes.
struct Tile {
  static constexpr int kRegisters = 1 << 16;

  int rows = 0;
  int columns = 0;

  bool operator==(const Tile&) const = default;

  NG_PORTABLE constexpr int threads() const { return 2 * rows; }
  NG_PORTABLE constexpr int stage_bytes() const { return (rows + columns) * kStepBytes; }
  /// In floats. The padding spreads rows over the banks of shared memory.
  NG_PORTABLE constexpr int sum_stride() const { return columns + 8; }
  NG_PORTABLE constexpr int sum_bytes() const { return rows * sum_stride() * static_cast<int>(sizeof(float)); }
  /// How many blocks a multiprocessor's registers hold, at 128 for each thread.
  NG_PORTABLE constexpr int blocks() const { return kRegisters / (threads() * 128); }
};

inline constexpr std::array kFloatTiles{Tile{64, 32}, Tile{64, 64}, Tile{128, 64}};
inline constexpr std::array kHalfTiles{Tile{64, 32}, Tile{64, 64}, Tile{128, 64}, Tile{128, 128}};

struct Tiling {
  Tile tile;
  int splits = 1;  ///< Split-K: blocks that share a tile's sum. Their parts are added in a fixed order.
  int stages = 2;  ///< Steps that are in shared memory or on their way there.

  /// The stages, and later in their place the sums.
  std::size_t shared_bytes(int steps) const {
    return std::max(std::min(stages, ceil_div(steps, splits)) * tile.stage_bytes(), tile.sum_bytes());
  }
};

struct ConvolutionJob {
  ops::Convolution op;  ///< Its groups have whole blocks of channels and of filters, if there are several.
  View input;
  View residual;
  View output;
  const void* weights = nullptr;
  const float* bias = nullptr;
  const float* scales = nullptr;  ///< In int8: for each filter, what a sum of 1 is worth.
  const void* padding = nullptr;  ///< In int8: a chunk of the input's zero points.
  SumOrder order;
  int group_filters = 0;  ///< Padded to whole blocks, in the weights and the bias too.
  int rows = 0;
  Divisor output_pixels;
  Divisor output_width;
  /// [split][row][filter], for a GPU without clusters to add up in a second kernel.
  float* partial_sums = nullptr;
};

/// `type` is that of the operands. In fp16 and int8, the residual and the output may each be fp16 or bytes.
void launch_gemm(const Stream& stream, ElementType type, const ConvolutionJob& job, const Tiling& tiling);

/// The most taps that `launch_first_layer` takes: their weights fill its shared memory.
inline constexpr int kMaxFirstLayerTaps = 128;

/// For 16-bit input in thin blocks, without groups. Only fp16 can pool. A chunk of `job.order` is here one tap.
void launch_first_layer(const Stream& stream, ElementType type, const ConvolutionJob& job);

}  // namespace nightglass::cuda
