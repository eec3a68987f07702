#pragma once

#include <cuda.h>

#include <cstdint>

#include "backend/cuda/kernels/copies.cuh"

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

/// Lets the copy engine and the tensor cores see what this thread has put into shared memory.
NG_DEVICE void publish_shared_memory() {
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
/// A transposed one may have several panels of such rows side by side.
NG_DEVICE std::uint64_t describe_matrix(unsigned address, int row_bytes, int panel_bytes = kChunkBytes) {
  const std::uint64_t swizzle = row_bytes == kStepBytes ? 1 : 2;
  const std::uint64_t eight_rows = 8 * row_bytes / kChunkBytes;
  return swizzle << 62 | eight_rows << 32 | static_cast<unsigned>(panel_bytes / kChunkBytes) << 16 |
         (address & 0x3FFFF) / kChunkBytes;
}

/// Brackets calls of `WarpGroupSums::add`.
template <class Additions>
NG_DEVICE void start_multiplying(const Additions& additions) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  additions();
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all brackets but the latest kPending.
template <int kPending>
NG_DEVICE void await_multiplying() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#define NG_FOUR(i) "+f"(sums_[i]), "+f"(sums_[(i) + 1]), "+f"(sums_[(i) + 2]), "+f"(sums_[(i) + 3])
#define NG_SIXTEEN(i) NG_FOUR(i), NG_FOUR((i) + 4), NG_FOUR((i) + 8), NG_FOUR((i) + 12)
#define NG_TYPED_WGMMA(types, shape, operands, ...)                             \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." types " " operands \
               : __VA_ARGS__                                                    \
               : "l"(a), "l"(b), "n"(int{kTransposed})                          \
               : "memory")
#define NG_WGMMA(...)                         \
  if constexpr (std::is_same_v<T, __half>) {  \
    NG_TYPED_WGMMA("f16.f16", __VA_ARGS__);   \
  } else {                                    \
    NG_TYPED_WGMMA("bf16.bf16", __VA_ARGS__); \
  }

/// 64 x kColumns sums, spread over a group of four warps, each with 16 rows. The tensor cores read shared memory by
/// themselves, in the background. The sum runs along the operands' rows there, or with kTransposed across them.
template <class T, int kColumns, bool kTransposed = false>
class WarpGroupSums {
 public:
  NG_DEVICE WarpGroupSums() { pin(); }

  /// The 16x8 fragment of this warp that begins at column 8·index.
  NG_DEVICE const float* fragment(int index) const { return &sums_[4 * index]; }

  /// Keeps the compiler from moving uses of the sums to where the tensor cores have them.
  NG_DEVICE void pin() {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) asm volatile("" : "+f"(sums_[i])::"memory");
  }

  /// 16 terms of each sum.
  NG_DEVICE void add(std::uint64_t a, std::uint64_t b) {
    if constexpr (kColumns == 32) {
      NG_WGMMA("m64n32k16",
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, 1, 1, 1, %18, %18;",
               NG_SIXTEEN(0))
    } else if constexpr (kColumns == 64) {
      NG_WGMMA("m64n64k16",
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "
               "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, %34, %34;",
               NG_SIXTEEN(0), NG_SIXTEEN(16))
    } else {
      static_assert(kColumns == 128);
      NG_WGMMA("m64n128k16",
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "
               "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, "
               "%42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, "
               "%62, %63}, %64, %65, 1, 1, 1, %66, %66;",
               NG_SIXTEEN(0), NG_SIXTEEN(16), NG_SIXTEEN(32), NG_SIXTEEN(48))
    }
  }

 private:
  float sums_[kColumns / 2] = {};
};

#undef NG_WGMMA
#undef NG_TYPED_WGMMA
#undef NG_SIXTEEN
#undef NG_FOUR

}  // namespace nightglass::cuda
