#pragma once

#include <cuda.h>

#include "backend/cuda/kernels/hopper.h"

namespace nightglass::cuda {

/// All that Hopper's kernel is told. The grid's x is the split, its y the group and the column tile, and its z the row
/// block.
struct HopperJob : HopperConvolution {
  static constexpr int kPrefetchPiece = 4096;

  /// A ring of stages in shared memory. Each has a barrier that says "filled", and then one that says "emptied".
  struct Ring {
    int first_chunk;
    int stages;
    int stage_chunks;
    int barriers;
  };

  /// What the epilogue does, as bits of one word.
  enum Choice : std::uint8_t {
    kSplit = 1,
    kQuick = 2,  ///< It does no more than the bits below say, and its tensors have the operands' type.
    kLeaky = 4,
    kMish = 8,
    kSwish = 16,
    kResidual = 32,
    kPooled = 64,
  };

  /// The caller sets `input_map` and `weight_map`.
  HopperJob(const HopperConvolution& job, const HopperTiling& chosen, const Capabilities& gpu);

  CUtensorMap input_map{};
  CUtensorMap weight_map{};
  HopperTiling tiling;
  Strips strips;
  unsigned choices;
  int tiles;  ///< Down the rows.
  Divisor splits;
  Divisor column_tiles;
  Divisor places_across;  ///< Patches, or with spans the windows of the padded map.
  Divisor places_down;
  int group_bytes;  ///< Of a pixel of the input.
  int load_rounds;
  int first_loads[kMaxSplits + 1];  // NOLINT(*-c-arrays): of each split, and the end of the last
  bool keeps_weights;               ///< Their ring holds them all, and is never refilled.

  /// The rings' barriers follow each other in this order.
  Ring weight_ring;
  Ring input_rings[2];       // NOLINT(*-c-arrays)
  int exchange_offsets[2];   // NOLINT(*-c-arrays)
  int exchange_barriers[2];  // NOLINT(*-c-arrays)
  int constant_offset;

  int group_rows;    ///< From one line of a strip to the next, in a stage. A line is eight rows.
  int strip_chunks;  ///< From one strip to the next.
  /// For each step of a load, the chunk of the stage at which each of its four wgmma begins.
  alignas(16) int slices[kMaxPatchSteps][4];  // NOLINT(*-c-arrays)

  Grid grid;
};

}  // namespace nightglass::cuda
