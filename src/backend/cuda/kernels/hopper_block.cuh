#pragma once

#include "backend/cuda/kernels/hopper.cuh"
#include "backend/cuda/kernels/hopper_job.h"

// What a thread block of Hopper's GEMM does, and where it keeps it.
namespace nightglass::cuda {

NG_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(1024) std::byte all_shared[];
  return all_shared;
}

NG_DEVICE unsigned shared_origin() {
  return shared_address(shared_memory());
}

/// For a value on which the warp agrees. The compiler then knows that, and keeps it instead of computing it anew.
template <class Number>
NG_DEVICE Number kept(Number value) {
  return __shfl_sync(kAllLanes, value, 0);
}

/// A place in a ring of stages.
class Cursor {
 public:
  /// `origin` is the address of shared memory.
  NG_DEVICE Cursor(const HopperJob::Ring& ring, unsigned origin)
      : first_chunk_(origin / kChunkBytes + ring.first_chunk),
        first_barrier_(origin + ring.barriers),
        stage_chunks_(ring.stage_chunks),
        stages_(ring.stages) {}

  NG_DEVICE unsigned stage_chunk() const { return first_chunk_ + index_ * stage_chunks_; }
  NG_DEVICE unsigned stage() const { return stage_chunk() * kChunkBytes; }
  NG_DEVICE Barrier filled() const { return {first_barrier_ + index_ * 2 * Barrier::kBytes}; }
  NG_DEVICE Barrier emptied() const { return {filled().address + Barrier::kBytes}; }
  NG_DEVICE void await_filled() const { filled().await(phase_); }
  /// On the ring's first lap, it returns at once.
  NG_DEVICE void await_emptied() const { emptied().await(phase_ ^ 1); }

  /// A ring that is not refilled keeps its phase.
  NG_DEVICE void advance(int is_refilled = 1) {
    const bool wraps = index_ + 1 == stages_;
    index_ = wraps ? 0 : index_ + 1;
    phase_ ^= wraps ? is_refilled : 0;
  }

 private:
  unsigned first_chunk_;
  unsigned first_barrier_;
  int stage_chunks_;
  int stages_;
  int index_ = 0;
  int phase_ = 0;
};

/// One block's share of the GEMM.
struct BlockShare {
  int split = static_cast<int>(blockIdx.x);
  int row_block = static_cast<int>(blockIdx.z);
  int first_byte;  ///< Of a pixel of the input.
  int first_filter;
  int filters;  ///< From the first to the end of the group.
  int first_load;
  int loads;

  NG_DEVICE explicit BlockShare(const HopperJob& job) {
    const auto [group, column_tile] = job.column_tiles.divide(static_cast<int>(blockIdx.y));
    first_byte = group * job.group_bytes;
    first_filter = group * job.group_filters + column_tile * job.tiling.tile.columns;
    filters = job.group_filters - column_tile * job.tiling.tile.columns;
    first_load = job.first_loads[split];
    loads = job.first_loads[split + 1] - first_load;
  }

  /// Calls `visit(tile)` for each of a warp group's turns. The first groups of all blocks get a tile before any second
  /// one does, so a last turn that is not full is short. Returns whether the group sits that turn out.
  template <class Visit>
  NG_DEVICE bool for_each_tile(const HopperJob& job, int warp_group, const Visit& visit) const {
    const int ahead = warp_group * job.tiling.row_blocks;
    int tile = row_block + ahead;
#pragma unroll 1
    for (; tile < job.tiles; tile += job.tiling.warp_groups * job.tiling.row_blocks)
      visit(job.backwards ? job.tiles - 1 - tile : tile);
    return tile - ahead < job.tiles;
  }
};

NG_DEVICE void await_own_inputs(const HopperJob& job) {
  if (job.role != GroupRole::follows) await_inputs();
}

/// Lets the next kernel start, as `GroupScope` does, and brings its weights into the cache.
NG_DEVICE void prepare_next_kernel(const HopperJob& job) {
  await_own_inputs(job);
  admit_next_kernel();
  // Slowly, since the block's own copies queue behind these.
  const auto block = static_cast<int>((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x);
  const auto blocks = static_cast<int>(gridDim.x * gridDim.y * gridDim.z);
  const int first = block * HopperJob::kPrefetchPiece;
  const int end = job.next_weight_bytes;
#pragma unroll 1
  for (int at = first; at < end; at += blocks * HopperJob::kPrefetchPiece) {
    __nanosleep(at == first ? 200 : 100);
    prefetch_bytes(static_cast<const std::byte*>(job.next_weights) + at, min(HopperJob::kPrefetchPiece, end - at));
  }
  if (block == 0) await_inputs();
}

NG_DEVICE Window place_at(const HopperJob& job, int place) {
  const auto [line, across] = job.places_across.divide(place);
  const auto [image, down] = job.places_down.divide(line);
  return {image, down, across};
}

/// The first of the window's positions in a strip that is a patch.
NG_DEVICE Window patch_at(const HopperJob& job, int strip) {
  const Window place = place_at(job, strip);
  return {place.image, place.top * kPatchSide, place.left * kPatchSide};
}

}  // namespace nightglass::cuda
