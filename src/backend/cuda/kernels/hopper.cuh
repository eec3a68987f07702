#pragma once

#include <cuda.h>

#include <cstdint>

#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/epilogue.cuh"

// The instructions that only sm_90a has, and those that go with them.
namespace nightglass::cuda {

/// An mbarrier in shared memory. Its phase flips when all arrivals and all announced bytes are in.
struct Barrier {
  unsigned address;

  NG_DEVICE void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  NG_DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  NG_DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  NG_DEVICE void await(int phase) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address),
        "r"(phase)
        : "memory");
  }
};

/// Lets the copy engine see barriers that this thread has initialised.
NG_DEVICE void publish_barriers() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// True for one lane of the warp. Unlike a test of the lane's number, it lets the compiler use uniform instructions.
NG_DEVICE bool is_elected() {
  int elected = 0;
  asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xFFFFFFFF; selp.b32 %0, 1, 0, chosen; }" : "=r"(elected));
  return elected != 0;
}

NG_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

NG_DEVICE void copy_matrix(unsigned to, const CUtensorMap& map, int column, int row, Barrier arrived) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               :
               : "r"(to), "l"(&map), "r"(arrived.address), "r"(column), "r"(row)
               : "memory");
}

/// One tap of consecutive windows from `first` on, through rows and images. What lies outside the tensor is zero.
NG_DEVICE void copy_tap(unsigned to, const CUtensorMap& map, const Window& first, int down, int right, int channel,
                        Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
      :
      : "r"(to), "l"(&map), "r"(arrived.address), "r"(channel), "r"(first.left), "r"(first.top), "r"(first.image),
        "h"(static_cast<std::uint16_t>(right)), "h"(static_cast<std::uint16_t>(down))
      : "memory");
}

/// How wgmma finds a matrix with swizzled rows of 64 or 128 bytes. Adding 1 moves it on by a chunk.
NG_DEVICE std::uint64_t describe_matrix(unsigned address, int row_bytes) {
  const std::uint64_t swizzle = row_bytes == kStepBytes ? 1 : 2;
  const std::uint64_t eight_rows = 8 * row_bytes / kChunkBytes;
  return swizzle << 62 | eight_rows << 32 | 1U << 16 | (address & 0x3FFFF) / kChunkBytes;
}

#define NG_FOUR(i) "+f"(sums_[i]), "+f"(sums_[(i) + 1]), "+f"(sums_[(i) + 2]), "+f"(sums_[(i) + 3])
#define NG_SIXTEEN(i) NG_FOUR(i), NG_FOUR((i) + 4), NG_FOUR((i) + 8), NG_FOUR((i) + 12)

/// Each group of four warps has 64 rows. Its tensor cores read shared memory by themselves, in the background.
template <int kColumns>
class WarpGroupMultiplier {
 public:
  NG_DEVICE WarpGroupMultiplier() { pin_sums(); }

  /// Starts on a step whose input is in two halves, and returns when the step before it is done.
  NG_DEVICE void add(std::uint64_t first_half, std::uint64_t second_half, std::uint64_t weights) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    multiply(first_half, weights);
    multiply(first_half + 2, weights + 2);
    multiply(second_half, weights + 4);
    multiply(second_half + 2, weights + 6);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }

  NG_DEVICE void finish() {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin_sums();
  }

  NG_DEVICE void spill(const SharedSums<kColumns>& sums) const {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) sums.put_fragment(thread_index() / kWarp * 16, j * 8, &sums_[4 * j]);
  }

 private:
  /// Keeps the compiler from moving uses of the sums to where the tensor cores have them.
  NG_DEVICE void pin_sums() {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) asm volatile("" : "+f"(sums_[i])::"memory");
  }

  NG_DEVICE void multiply(std::uint64_t input, std::uint64_t weights) {
    if constexpr (kColumns == 32) {
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
          "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, "
          "%16, %17, 1, 1, 1, 0, 0;"
          : NG_SIXTEEN(0)
          : "l"(input), "l"(weights)
          : "memory");
    } else if constexpr (kColumns == 64) {
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
          "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "
          "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
          "%32, %33, 1, 1, 1, 0, 0;"
          : NG_SIXTEEN(0), NG_SIXTEEN(16)
          : "l"(input), "l"(weights)
          : "memory");
    } else {
      static_assert(kColumns == 128);
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
          "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "
          "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, "
          "%43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, "
          "%63}, "
          "%64, %65, 1, 1, 1, 0, 0;"
          : NG_SIXTEEN(0), NG_SIXTEEN(16), NG_SIXTEEN(32), NG_SIXTEEN(48)
          : "l"(input), "l"(weights)
          : "memory");
    }
  }

  float sums_[kColumns / 2] = {};
};

#undef NG_SIXTEEN
#undef NG_FOUR

}  // namespace nightglass::cuda
