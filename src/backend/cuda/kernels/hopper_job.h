#pragma once

#include <cuda.h>

#include "backend/cuda/kernels/hopper.h"

namespace nightglass::cuda {

/// All that Hopper's kernel is told. Blocks are numbered by row block, then group, then column tile, then split.
struct HopperJob : HopperConvolution {
  static constexpr int kPrefetchPiece = 4096;

  /// A ring of stages in shared memory. Each has a barrier that says "filled", and then one that says "emptied".
  struct Ring {
    int first_chunk;
    int stages;
    int stage_chunks;
    int barriers;
  };

  /// The caller sets `input_map` and `weight_map`.
  HopperJob(const HopperConvolution& job, const HopperTiling& chosen, const Capabilities& gpu);

  CUtensorMap input_map{};
  CUtensorMap weight_map{};
  HopperTiling tiling;
  Strips strips;
  int tiles;  ///< Down the rows.
  Divisor splits;
  Divisor column_tiles;
  Divisor groups;
  Divisor row_blocks;
  Divisor patches_across;
  Divisor patches_down;
  int group_bytes;  ///< Of a pixel of the input.
  int load_rounds;
  bool keeps_weights;  ///< Their ring holds them all, and is never refilled.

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
