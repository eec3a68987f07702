#pragma once

#include <array>
#include <climits>

#include "backend/cuda/kernels/convolution.h"
#include "backend/group_role.h"

// The GEMM for Hopper, in 16 bits and in int8. Its rows come in strips of 64, and its columns in panels of 32.
//
// A thread block keeps to one range of filters, and goes through the batch. Its one or two warp groups share the
// weights, and each takes a tile of its own at a turn. So one can multiply while the other writes its results.
//
//   run    the bytes of one pixel that one copy brings: 32, 64 or 128
//   step   128 bytes of the sum, which are four wgmma
//   round  the steps in one stage of the weights' ring
//   load   the steps in one stage of the input's ring: a round with im2col, and otherwise all taps
//   turn   one tile for each warp group of a block
namespace nightglass::cuda {

inline constexpr int kStripRows = 64;
inline constexpr int kPanelColumns = 32;
inline constexpr int kGroupThreads = 128;
/// A strip that is gathered as a patch is a square of pixels.
inline constexpr int kPatchSide = 8;
inline constexpr int kMaxPatchSteps = 9;

/// Of one warp group.
inline constexpr std::array kHopperTiles{Tile{64, 32}, Tile{64, 64}, Tile{64, 128}, Tile{128, 128}, Tile{64, 256}};

/// Whether its sums need so many registers that a multiprocessor holds only one block.
NG_PORTABLE constexpr bool is_large(Tile tile) {
  return tile.rows * tile.columns > 64 * kGroupThreads;
}

/// The registers of each thread as a block starts. The group that copies then gives most of its own to the others.
NG_PORTABLE constexpr int first_registers(Tile tile) {
  return is_large(tile) ? 168 : tile.columns == 128 ? 96 : 80;
}

/// Sorts a window's positions along one axis by how much of it lies in the padding. Each position near an edge is a
/// class, and all between them are one.
struct BorderClasses {
  int first_inner = 0;
  int last_inner = INT_MAX;
  int last_whole = INT_MAX;  ///< Less than `first_inner` if every window reaches into the padding.
  int count = 1;

  NG_PORTABLE bool is_inner(int position) const { return position >= first_inner && position <= last_whole; }
  NG_PORTABLE int of(int position) const { return lesser(position, first_inner) + greater(position - last_inner, 0); }
  int example(int of_class) const { return of_class <= first_inner ? of_class : last_inner + of_class - first_inner; }
};

/// Its rows, `output_pixels` and `output_width` are those before pooling or upsampling.
struct HopperConvolution : ConvolutionJob {
  ElementType type = ElementType::float16;  ///< Of the operands.
  Size map;                                 ///< Of the window's positions.
  int batch = 1;

  // Where the results go. `output` has no data if only `pooled` is wanted.
  bool upsampled = false;  ///< Each goes to 2x2 pixels of the output.
  View pooled;             ///< If it has data, it gets the maximum of each 2x2 block.
  View sibling;            ///< It gets the filters from `sibling_filter` on, which no tile straddles.
  int sibling_filter = INT_MAX;

  // For training, in bf16.
  bool interleaved = false;  ///< The results go where an ops::Interleave of stride 2 and this offset would put them.
  int phase_offset = 0;
  Divisor phase_filters;
  /// If not null, each multiplying warp sums its results and their squares here: [part][2][filter]. A part is a row
  /// block's warp.
  float* moments = nullptr;

  /// In int8, what the zero points in a window's padding add to its sum: [row's class][column's class][filter].
  const int* padding_sums = nullptr;
  BorderClasses row_classes;
  BorderClasses column_classes;

  GroupRole role = GroupRole::alone;
  bool backwards = false;
  const void* next_weights = nullptr;
  int next_weight_bytes = 0;
};

/// How the input comes into shared memory.
enum class Gather : std::uint8_t {
  im2col,   ///< A strip is consecutive windows, and each step has a copy of its own.
  patches,  ///< A square of windows is copied once, with its border, and serves all taps.
  /// The same for consecutive windows. The map gets a column and a row of zeros, so each tap is a shift along it.
  spans,
};

/// How a convolution's input is cut up. A load is the part of a strip's input that one stage holds.
struct Strips {
  int count = 0;
  int run_bytes = 0;        ///< Of a pixel in one copy.
  int pixels = kStripRows;  ///< In one copy.
  int copy_bytes = 0;
  int load_bytes = 0;  ///< The room that it takes.
  int loads = 0;
  int load_steps = 0;  ///< The steps that a load serves.

  Strips() = default;
  /// With im2col, a load is a round.
  Strips(const HopperConvolution& job, Gather gather, int round_steps = 1);
};

struct HopperTiling {
  static constexpr int kMaxWeightStages = 18;
  static constexpr int kMaxInputStages = 16;

  Tile tile;
  Gather gather = Gather::im2col;
  int warp_groups = 1;
  /// The steps in a stage of the weights. A small tile's step is shorter than the work of passing a stage on.
  int round_steps = 1;
  int splits = 1;         ///< Split-K, among the blocks of a cluster. Only with one turn, and a tile that is not large.
  int row_blocks = 1;     ///< The blocks that share the rows.
  int input_stages = 2;   ///< For each warp group.
  int weight_stages = 2;  ///< If they hold all rounds, the weights are fetched only once.
  int lag = 0;            ///< The rounds by which the second warp group starts behind, with a large tile.

  /// How many blocks a multiprocessor's registers hold.
  int blocks_by_registers() const {
    return Tile::kRegisters / (first_registers(tile) * (1 + warp_groups) * kGroupThreads);
  }

  // The parts of shared memory, in order.
  int weight_bytes() const { return weight_stages * round_steps * tile.columns * kStepBytes; }
  int input_bytes(const Strips& strips) const { return input_stages * tile.rows / kStripRows * strips.load_bytes; }
  int exchange_bytes() const { return ceil_div(4, splits) * (splits - 1) * tile.rows * tile.columns; }
  int constant_bytes() const { return 2 * tile.columns * static_cast<int>(sizeof(float)); }
  int barriers() const { return 2 * weight_stages + warp_groups * (2 * input_stages + 1); }

  std::size_t shared_bytes(const Strips& strips) const {
    return weight_bytes() + warp_groups * (input_bytes(strips) + exchange_bytes()) + constant_bytes() +
           barriers() * sizeof(std::uint64_t);
  }
};

/// The shared memory of a block that leaves room for a block of the next kernel.
inline std::size_t half_shared_bytes(const Capabilities& gpu) {
  return (gpu.shared_bytes - 3 * kReservedSharedBytes) / 2;
}

/// For a GPU with `Capabilities::hopper`, and a job that `suits_hopper`.
void launch_hopper_gemm(const Stream& stream, const HopperConvolution& job, const HopperTiling& tiling);

}  // namespace nightglass::cuda
