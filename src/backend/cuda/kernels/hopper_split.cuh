#pragma once

#include "backend/cuda/kernels/hopper_block.cuh"

// Split-K on Hopper. The blocks of a cluster take turns to finish the warps' rows of their tile, and send each other
// the sums of the rest.
namespace nightglass::cuda {

NG_DEVICE bool finishes_rows(const HopperJob& job, const BlockShare& share, int warp) {
  return job.splits.divide(warp).remainder == share.split;
}

/// One warp's part in that.
template <class T, int kColumns>
struct SplitSums {
  static constexpr int kFragmentBytes = kWarp * kChunkBytes;
  static constexpr int kWarpBytes = kColumns / 8 * kFragmentBytes;

  const HopperJob& job;
  int split;
  unsigned origin;  ///< The address of shared memory.
  int warp_group;
  int warp;

  /// By one thread of the block.
  NG_DEVICE void set_up() const {
    const int splits = job.splits.value();
    barrier().initialize(1);
    barrier().arrive_expecting(job.splits.divide(3 - split + splits).quotient * (splits - 1) * kWarpBytes);
  }

  NG_DEVICE void send(const WarpGroupSums<T, kColumns>& sums) const {
    const int owner = job.splits.divide(warp).remainder;
    const unsigned to = in_block(address(split - (split > owner ? 1 : 0)), owner);
    const Barrier arrived{in_block(barrier().address, owner)};
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) send_to_block(to + j * kFragmentBytes, sums.fragment(j), arrived);
  }

  /// The parts are added in the order of the splits, whichever owns the rows. So an image's place in the batch does not
  /// change its result.
  NG_DEVICE void receive(WarpGroupSums<T, kColumns>& sums) const {
    const unsigned first = address(0);
    barrier().await(0);
#pragma unroll 1
    for (int other = 1; other < split; ++other) {
      using Four = std::conditional_t<std::is_same_v<T, Byte>, int4, float4>;
      auto* parts = reinterpret_cast<Four*>(shared_memory() + (first - origin) + other * kWarpBytes);
#pragma unroll 4
      for (int j = 0; j < kColumns / 8; ++j) {
        const Four before = parts[j * kWarp - kWarpBytes / kChunkBytes];
        const Four own = parts[j * kWarp];
        parts[j * kWarp] = {before.x + own.x, before.y + own.y, before.z + own.z, before.w + own.w};
      }
    }
    asm volatile("" ::: "memory");
#pragma unroll 1
    for (int other = max(split - 1, 0); other < job.splits.value() - 1; ++other) {
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) {
        Sum<T> part[4];
        load_shared(part, first + other * kWarpBytes + j * kFragmentBytes);
#pragma unroll
        for (int k = 0; k < 4; ++k) sums.fragment(j)[k] += part[k];
      }
    }
  }

  NG_DEVICE Barrier barrier() const { return {origin + job.exchange_barriers[warp_group]}; }

  /// Where this thread's first fragment from the `other`-th of the splits that do not own it goes.
  NG_DEVICE unsigned address(int other) const {
    const int slot = job.splits.divide(warp).quotient * (job.splits.value() - 1) + other;
    return origin + job.exchange_offsets[warp_group] + slot * kWarpBytes + thread_index() % kWarp * kChunkBytes;
  }
};

}  // namespace nightglass::cuda
