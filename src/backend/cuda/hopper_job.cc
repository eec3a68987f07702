#include "backend/cuda/kernels/hopper_job.h"

#include <algorithm>
#include <utility>

namespace nightglass::cuda {
namespace {

/// The swizzle repeats after this many bytes, so every copy begins on a multiple.
constexpr int kSwizzleBytes = 1024;
constexpr int kSliceBytes = 2 * kChunkBytes;
/// The cycles that a piece of the prefetch is given, and how many pieces even the shortest kernel has time for.
constexpr int kPieceCycles = 256;
constexpr int kFewestPieces = 4;
constexpr int kMostPieces = 24;

void lay_out_shared_memory(HopperJob& job) {
  const HopperTiling& tiling = job.tiling;
  int end = 0;
  const auto take = [&](int bytes) { return std::exchange(end, end + bytes); };
  const auto ring = [&](int bytes, int stages) {
    return HopperJob::Ring{take(bytes) / kChunkBytes, stages, bytes / stages / kChunkBytes, 0};
  };
  const auto barriers = [&](int count) { return take(count * static_cast<int>(sizeof(std::uint64_t))); };

  job.weight_ring = ring(tiling.weight_bytes(), tiling.weight_stages);
  for (int i = 0; i < tiling.warp_groups; ++i) {
    job.input_rings[i] = ring(tiling.input_bytes(job.strips), tiling.input_stages);
    job.exchange_offsets[i] = take(tiling.exchange_bytes());
  }
  job.constant_offset = take(tiling.constant_bytes());
  job.weight_ring.barriers = barriers(2 * tiling.weight_stages);
  for (int i = 0; i < tiling.warp_groups; ++i) {
    job.input_rings[i].barriers = barriers(2 * tiling.input_stages);
    job.exchange_barriers[i] = barriers(1);
  }
}

/// With im2col, a stage has the runs of a round one after the other, each for all strips. A patch is one run, in which
/// a tap is a shift by some pixels.
void find_slices(HopperJob& job) {
  const int run_bytes = job.strips.run_bytes;
  const bool patches = job.tiling.gather == Gather::patches;
  const Size window = job.op.size;
  job.group_rows = patches ? kPatchSide + window.width - 1 : kPatchSide;
  job.strip_chunks = (patches ? job.strips.load_bytes : job.strips.copy_bytes) / kChunkBytes;
  for (int slice = 0; slice < 4 * job.strips.load_steps; ++slice) {
    // Past the last tap the weights are zeros, so any finite input will do.
    const int run = slice * kSliceBytes / run_bytes;
    const int tap = run % (window.width * window.height);
    const int row = patches ? tap / window.width * job.group_rows + tap % window.width : run * job.tiling.tile.rows;
    job.slices[slice / 4][slice % 4] = (row * run_bytes + slice * kSliceBytes % run_bytes) / kChunkBytes;
  }
}

/// A kernel starts while the one before it runs, and the GPU would then put two of its blocks on each idle
/// multiprocessor, where they take twice as long. So steps take turns: the blocks of one ask for more than half of the
/// shared memory, and those of the next for more than half of the registers. Each has room only beside one of the
/// others.
void spread_blocks(HopperJob& job, const Capabilities& gpu) {
  job.grid.shared_bytes = half_shared_bytes(gpu);
  if (job.backwards) {
    job.grid.shared_bytes += 2 * kReservedSharedBytes;
  } else {
    const int threads = round_up(Tile::kRegisters / 2 / first_registers(job.tiling.tile) + 1, kGroupThreads);
    job.grid.threads = std::max(job.grid.threads, threads);
  }
}

}  // namespace

Strips::Strips(const HopperConvolution& job, Gather gather, int round_steps) {
  const Size window = job.op.size;
  // With one tap, the runs follow each other in the pixel, whatever their length.
  run_bytes = window.width == 1 ? kStepBytes : job.order.run.value() * kChunkBytes;
  if (gather == Gather::im2col) {
    count = ceil_div(job.rows, kStripRows);
    copy_bytes = kStripRows * run_bytes;
    load_bytes = kStripRows * kStepBytes * round_steps;
    load_steps = round_steps;
  } else {
    count = job.batch * ceil_div(job.map.width, kPatchSide) * ceil_div(job.map.height, kPatchSide);
    copy_bytes = (kPatchSide + window.width - 1) * (kPatchSide + window.height - 1) * run_bytes;
    load_bytes = round_up(copy_bytes, kSwizzleBytes);
    load_steps = ceil_div(window.width * window.height * run_bytes, kStepBytes);
  }
  loads = job.order.steps() / load_steps;
}

HopperJob::HopperJob(const HopperConvolution& job, const HopperTiling& chosen, const Capabilities& gpu)
    : HopperConvolution(job),
      tiling(chosen),
      strips(job, chosen.gather, chosen.round_steps),
      tiles(ceil_div(strips.count, chosen.tile.rows / kStripRows)),
      splits(chosen.splits),
      column_tiles(ceil_div(job.group_filters, chosen.tile.columns)),
      groups(job.op.groups),
      row_blocks(chosen.row_blocks),
      patches_across(ceil_div(job.map.width, kPatchSide)),
      patches_down(ceil_div(job.map.height, kPatchSide)),
      group_bytes(job.input.shape.channels / job.op.groups * static_cast<int>(element_bytes(job.type))),
      load_rounds(strips.load_steps / chosen.round_steps),
      keeps_weights(chosen.splits == 1 && chosen.weight_stages * chosen.round_steps == job.order.steps()) {
  lay_out_shared_memory(*this);
  find_slices(*this);
  const int blocks = chosen.row_blocks * job.op.groups * column_tiles.value() * chosen.splits;
  const int cycles =
      job.order.steps() / chosen.splits * chosen.warp_groups * chosen.tile.rows * chosen.tile.columns / 32;
  const int pieces = std::min(kFewestPieces + cycles / kPieceCycles, kMostPieces);
  next_weight_bytes = static_cast<int>(std::min<std::int64_t>(next_weight_bytes / kChunkBytes * kChunkBytes,
                                                              std::int64_t{blocks} * pieces * kPrefetchPiece));
  grid = {.blocks = dim3(blocks),
          .threads = (1 + chosen.warp_groups) * kGroupThreads,
          .shared_bytes = chosen.shared_bytes(strips),
          .cluster = chosen.splits,
          .leaves_room = true};
  if (blocks <= gpu.multiprocessors && grid.shared_bytes <= half_shared_bytes(gpu) && role != GroupRole::follows)
    spread_blocks(*this, gpu);
}

}  // namespace nightglass::cuda
