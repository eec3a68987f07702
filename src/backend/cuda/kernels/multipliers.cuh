#pragma once

#include <cstddef>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/copies.cuh"

// Three ways for 2·kRows threads to sum a tile of kRows x kColumns, one stage at a time. Each has:
//   acquire()       between the arrival of a thread's copies and the barrier
//   start(stage)    begins what can run in the background
//   finish(stage)   returns when the stage has been added, and is free
//   spill(sums)     hands over the result
namespace nightglass::cuda {

/// A tile's sums in shared memory. The low halves of a row's blocks come first and then the high halves, so that
/// neither the multipliers' writes nor the epilogue's reads meet in a bank.
template <int kColumns>
struct SharedSums {
  static constexpr int kStride = Tile{0, kColumns}.sum_stride();
  static constexpr int kHighHalves = kStride / 2;

  float* data;

  NG_DEVICE float* at(int row, int column) const {
    return data + row * kStride + column / kBlock * 4 + column % 4 + column / 4 % 2 * kHighHalves;
  }

  /// An mma instruction's 16x8 result.
  NG_DEVICE void put_fragment(int row, int column, const float* fragment) const {
    const int lane = thread_index() % kWarp;
    float* first = at(row + lane / 4, lane % 4 * 2) + column / 2;
    *reinterpret_cast<float2*>(first) = make_float2(fragment[0], fragment[1]);
    *reinterpret_cast<float2*>(first + 8 * kStride) = make_float2(fragment[2], fragment[3]);
  }

  NG_DEVICE Block block(int row, int column) const {
    const float* low = data + row * kStride + column / 2;
    return Block::join(*reinterpret_cast<const float4*>(low), *reinterpret_cast<const float4*>(low + kHighHalves));
  }
};

/// fp32 without tensor cores. Each thread has 8 rows and a sixteenth of the columns, both interleaved.
template <int kRows, int kColumns>
class FloatMultiplier {
 public:
  NG_DEVICE void acquire() {}
  NG_DEVICE void start(const std::byte* /*stage*/) {}

  NG_DEVICE void finish(const std::byte* stage) {
#pragma unroll 2
    for (int chunk = 0; chunk < kStepChunks; ++chunk) {
      // A thread's rows are multiples of 8 apart, so they share a swizzle.
      const auto* inputs = reinterpret_cast<const float4*>(stage + swizzled(row(0), chunk));
      const auto* weights = reinterpret_cast<const float4*>(stage + swizzled(kRows + column(0), chunk));
      float4 b[kOwnColumns];
#pragma unroll
      for (int j = 0; j < kOwnColumns; ++j) b[j] = weights[j * kAcross * kStepChunks];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        const float4 a = inputs[i * kDown * kStepChunks];
#pragma unroll
        for (int j = 0; j < kOwnColumns; ++j) {
          sums_[i][j] = fmaf(a.w, b[j].w, fmaf(a.z, b[j].z, fmaf(a.y, b[j].y, fmaf(a.x, b[j].x, sums_[i][j]))));
        }
      }
    }
  }

  NG_DEVICE void spill(const SharedSums<kColumns>& sums) const {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnColumns; ++j) *sums.at(row(i), column(j)) = sums_[i][j];
    }
  }

 private:
  static constexpr int kAcross = 16;
  static constexpr int kOwnRows = 8;
  static constexpr int kDown = kRows / kOwnRows;
  static constexpr int kOwnColumns = kColumns / kAcross;

  static NG_DEVICE int row(int i) { return thread_index() / kAcross + i * kDown; }
  static NG_DEVICE int column(int j) { return thread_index() % kAcross + j * kAcross; }

  float sums_[kOwnRows][kOwnColumns] = {};
};

/// sums (16x8) += a (16x16) · b (16x8), with the operands spread over a warp.
NG_DEVICE void multiply_fragments(float* sums, const uint4& a, const uint2& b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#elif __CUDA_ARCH__ >= 750
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  __trap();  // Such cards are not offered fp16.
#endif
}

/// Four 8x8 matrices. Each lane names one row.
NG_DEVICE uint4 load_matrices(const std::byte* row) {
  uint4 matrices{};
#if __CUDA_ARCH__ >= 750
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices.x), "=r"(matrices.y), "=r"(matrices.z), "=r"(matrices.w)
               : "r"(shared_address(row))
               : "memory");
#endif
  return matrices;
}

/// fp16 from Turing on. Each warp has 32 rows and half of the columns.
template <int kRows, int kColumns>
class WarpMultiplier {
 public:
  NG_DEVICE void acquire() {}
  NG_DEVICE void start(const std::byte* /*stage*/) {}

  NG_DEVICE void finish(const std::byte* stage) {
    const int lane = thread_index() % kWarp;
#pragma unroll
    for (int chunk = 0; chunk < kStepChunks; chunk += 2) {
      const std::byte* inputs = stage + swizzled(first_row() + lane % 16, chunk + lane / 16);
      const std::byte* weights =
          stage + swizzled(kRows + first_column() + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
      const uint4 a[2] = {load_matrices(inputs), load_matrices(inputs + 16 * kStepBytes)};
#pragma unroll
      for (int j = 0; j < kFragments; j += 2) {
        const uint4 b = load_matrices(weights + j * 8 * kStepBytes);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          multiply_fragments(sums_[i][j], a[i], make_uint2(b.x, b.y));
          multiply_fragments(sums_[i][j + 1], a[i], make_uint2(b.z, b.w));
        }
      }
    }
  }

  NG_DEVICE void spill(const SharedSums<kColumns>& sums) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int j = 0; j < kFragments; ++j) sums.put_fragment(first_row() + i * 16, first_column() + j * 8, sums_[i][j]);
    }
  }

 private:
  static constexpr int kFragments = kColumns / 2 / 8;

  static NG_DEVICE int first_row() { return thread_index() / kWarp / 2 * 32; }
  static NG_DEVICE int first_column() { return thread_index() / kWarp % 2 * (kColumns / 2); }

  float sums_[2][kFragments][4] = {};
};

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

#define NG_FOUR(i) "+f"(sums_[i]), "+f"(sums_[(i) + 1]), "+f"(sums_[(i) + 2]), "+f"(sums_[(i) + 3])
#define NG_SIXTEEN(i) NG_FOUR(i), NG_FOUR((i) + 4), NG_FOUR((i) + 8), NG_FOUR((i) + 12)

/// fp16 on Hopper. Each group of four warps has 64 rows, and its tensor cores read shared memory by themselves.
template <int kRows, int kColumns>
class WarpGroupMultiplier {
 public:
  NG_DEVICE void acquire() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  NG_DEVICE void start(const std::byte* stage) {
    const std::uint64_t inputs = describe(stage + thread_index() / (4 * kWarp) * 64 * kStepBytes);
    const std::uint64_t weights = describe(stage + kRows * kStepBytes);
    pin_sums();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int chunk = 0; chunk < kStepChunks; chunk += 2) multiply(inputs + chunk, weights + chunk);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  NG_DEVICE void finish(const std::byte* /*stage*/) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin_sums();
  }

  NG_DEVICE void spill(const SharedSums<kColumns>& sums) const {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) sums.put_fragment(thread_index() / kWarp * 16, j * 8, &sums_[4 * j]);
  }

 private:
  /// A matrix descriptor: the address in chunks, the distance between groups of 8 rows, and the 128-byte swizzle.
  static NG_DEVICE std::uint64_t describe(const std::byte* matrix) {
    constexpr std::uint64_t kFormat =
        std::uint64_t{1} << 62 | std::uint64_t{8 * kStepChunks} << 32 | std::uint64_t{1} << 16;
    return kFormat | (shared_address(matrix) & 0x3FFFF) / kChunkBytes;
  }

  /// Keeps the compiler from touching the sums while the tensor cores have them.
  NG_DEVICE void pin_sums() {
#pragma unroll
    for (float& sum : sums_) asm volatile("" : "+f"(sum)::"memory");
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

template <int kRows, int kColumns>
using HalfMultiplier = WarpGroupMultiplier<kRows, kColumns>;

#else

template <int kRows, int kColumns>
using HalfMultiplier = WarpMultiplier<kRows, kColumns>;

#endif

template <class T, int kRows, int kColumns>
using Multiplier =
    std::conditional_t<std::is_same_v<T, float>, FloatMultiplier<kRows, kColumns>, HalfMultiplier<kRows, kColumns>>;

}  // namespace nightglass::cuda
