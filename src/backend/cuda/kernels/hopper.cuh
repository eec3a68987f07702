#pragma once

#include <cuda.h>

#include <cstdint>

#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/real.cuh"

// The instructions that only sm_90a has, and those that go with them.
namespace nightglass::cuda {

/// An mbarrier in shared memory. Its phase flips when all arrivals and all announced bytes are in.
struct Barrier {
  static constexpr unsigned kBytes = sizeof(std::uint64_t);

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

/// Comes between initialising barriers and a barrier of the block or the cluster.
NG_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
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

/// Gives the warp group's registers beyond kRegisters back, or takes more.
template <int kRegisters>
NG_DEVICE void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
NG_DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Into the second-level cache. The address and the size are whole chunks.
NG_DEVICE void prefetch_bytes(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

/// The same place in the shared memory of another block of the cluster.
NG_DEVICE unsigned in_block(unsigned address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// Stores four numbers in another block, and tells a barrier there.
template <OneOf<int, float> Number>
NG_DEVICE void send_to_block(unsigned to, const Number* four, Barrier arrived) {
  const auto bits = [&](int i) { return reinterpret_cast<const unsigned&>(four[i]); };
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
               :
               : "r"(to), "r"(arrived.address), "r"(bits(0)), "r"(bits(1)), "r"(bits(2)), "r"(bits(3))
               : "memory");
}

/// Four numbers, straight into the registers that want them. The compiler would read them once, and keep a copy.
template <OneOf<int, float> Number>
NG_DEVICE void load_shared(Number* four, unsigned from) {
  const auto bits = [&](int i) -> unsigned& { return reinterpret_cast<unsigned&>(four[i]); };
  asm volatile("ld.volatile.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits(0)), "=r"(bits(1)), "=r"(bits(2)), "=r"(bits(3))
               : "r"(from));
}

/// A step of the filters from 32 · `panel` on, by a map from `map_weights`.
NG_DEVICE void copy_weights(unsigned to, const CUtensorMap& map, int step, int panel, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, 0, 0, 0, %4}], [%2];"
      :
      : "r"(to), "l"(&map), "r"(arrived.address), "r"(step * kStepBytes), "r"(panel)
      : "memory");
}

/// A rectangle of pixels, each from byte `channel` on. What lies outside the tensor is zero.
NG_DEVICE void copy_patch(unsigned to, const CUtensorMap& map, const Window& corner, int channel, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
      :
      : "r"(to), "l"(&map), "r"(arrived.address), "r"(channel), "r"(corner.left), "r"(corner.top), "r"(corner.image)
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

/// How wgmma finds a matrix with swizzled rows of 32, 64 or 128 bytes, in groups of eight that are `group_rows` apart.
NG_DEVICE unsigned matrix_form(int row_bytes, int group_rows = 8) {
  const unsigned swizzle = row_bytes == kStepBytes ? 1 : row_bytes == kStepBytes / 2 ? 2 : 3;
  return swizzle << 30 | static_cast<unsigned>(group_rows * row_bytes) / kChunkBytes;
}

/// Such a matrix that begins at a chunk of shared memory. The sum runs along its rows, so the bits above the chunk's
/// number, which in a cluster have the block's rank, are not read.
NG_DEVICE std::uint64_t matrix_at(unsigned form, unsigned chunk) {
  return std::uint64_t{form} << 32 | chunk;
}

/// A transposed one may have several panels of such rows side by side. Adding 1 moves it on by a chunk.
NG_DEVICE std::uint64_t describe_matrix(unsigned address, int row_bytes, int panel_bytes, int group_rows = 8) {
  return matrix_at(matrix_form(row_bytes, group_rows),
                   panel_bytes / kChunkBytes << 16 | (address & 0x3FFFF) / kChunkBytes);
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

// An instruction names each of its sums, as an operand and in its text.
#define NG_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NG_NAMES_32 \
  NG_NAMES_16       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NG_NAMES_64                                                                  \
  NG_NAMES_32                                                                        \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NG_NAMES_128                                                                             \
  NG_NAMES_64                                                                                    \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define NG_SUMS_4(kind, i) kind(sums_[i]), kind(sums_[(i) + 1]), kind(sums_[(i) + 2]), kind(sums_[(i) + 3])
#define NG_SUMS_16(kind, i) \
  NG_SUMS_4(kind, i), NG_SUMS_4(kind, (i) + 4), NG_SUMS_4(kind, (i) + 8), NG_SUMS_4(kind, (i) + 12)
#define NG_SUMS_32(kind, i) NG_SUMS_16(kind, i), NG_SUMS_16(kind, (i) + 16)
#define NG_SUMS_64(kind, i) NG_SUMS_32(kind, i), NG_SUMS_32(kind, (i) + 32)
#define NG_SUMS_128(kind, i) NG_SUMS_64(kind, i), NG_SUMS_64(kind, (i) + 64)
#define NG_TYPED_WGMMA(form, count, kind, operands)                                          \
  asm volatile("wgmma.mma_async.sync.aligned." form " {" NG_NAMES_##count "}, " operands ";" \
               : NG_SUMS_##count(kind, 0)                                                    \
               : "l"(a), "l"(b), "n"(int{kTransposed})                                       \
               : "memory")
#define NG_WGMMA(shape, count, matrices, transposed)                                                           \
  if constexpr (std::is_same_v<T, Byte>) {                                                                     \
    NG_TYPED_WGMMA(shape "k32.s32.u8.s8", count, "+r", matrices ", 1");                                        \
  } else if constexpr (std::is_same_v<T, __half>) {                                                            \
    NG_TYPED_WGMMA(shape "k16.f32.f16.f16", count, "+f", matrices ", 1, 1, 1, " transposed ", " transposed);   \
  } else {                                                                                                     \
    NG_TYPED_WGMMA(shape "k16.f32.bf16.bf16", count, "+f", matrices ", 1, 1, 1, " transposed ", " transposed); \
  }

/// 64 x kColumns sums, spread over a group of four warps, each with 16 rows. The tensor cores read shared memory by
/// themselves, in the background. The sum runs along the operands' rows there, or with kTransposed across them.
template <class T, int kColumns, bool kTransposed = false>
class WarpGroupSums {
 public:
  NG_DEVICE WarpGroupSums() { pin(); }

  /// The 16x8 fragment of this warp that begins at column 8·index.
  NG_DEVICE const Sum<T>* fragment(int index) const { return &sums_[4 * index]; }
  NG_DEVICE Sum<T>* fragment(int index) { return &sums_[4 * index]; }

  /// Keeps the compiler from moving uses of the sums to where the tensor cores have them.
  NG_DEVICE void pin() {
#pragma unroll
    for (Sum<T>& sum : sums_) {
      if constexpr (std::is_same_v<T, Byte>) {
        asm volatile("" : "+r"(sum)::"memory");
      } else {
        asm volatile("" : "+f"(sum)::"memory");
      }
    }
  }

  /// Two chunks of terms of each sum.
  NG_DEVICE void add(std::uint64_t a, std::uint64_t b) {
    if constexpr (kColumns == 32) {
      NG_WGMMA("m64n32", 16, "%16, %17", "%18")
    } else if constexpr (kColumns == 64) {
      NG_WGMMA("m64n64", 32, "%32, %33", "%34")
    } else if constexpr (kColumns == 128) {
      NG_WGMMA("m64n128", 64, "%64, %65", "%66")
    } else {
      static_assert(kColumns == 256);
      NG_WGMMA("m64n256", 128, "%128, %129", "%130")
    }
  }

 private:
  Sum<T> sums_[kColumns / 2] = {};
};

#undef NG_WGMMA
#undef NG_TYPED_WGMMA
#undef NG_SUMS_128
#undef NG_SUMS_64
#undef NG_SUMS_32
#undef NG_SUMS_16
#undef NG_SUMS_4
#undef NG_NAMES_128
#undef NG_NAMES_64
#undef NG_NAMES_32
#undef NG_NAMES_16

}  // namespace nightglass::cuda
