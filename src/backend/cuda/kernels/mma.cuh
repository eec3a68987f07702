#pragma once

#include <concepts>
#include <cstddef>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/epilogue.cuh"

// Two ways for 2·kRows threads to sum a tile of kRows x kColumns. `add` takes a stage, and `spill` gives the result.
namespace nightglass::cuda {

/// fp32 without tensor cores. Each thread has 8 rows and a sixteenth of the columns, both interleaved.
template <int kRows, int kColumns>
class SimtMma {
 public:
  NG_DEVICE void add(const std::byte* stage) {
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

#define NG_MMA(instructions)                                       \
  asm(instructions                                                 \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
#define NG_WIDE_MMA(types)                              \
  NG_MMA("mma.sync.aligned.m16n8k16.row.col.f32." types \
         ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};")

/// sums (16x8) += a (16x16) · b (16x8), with the operands spread over a warp.
template <class T>
NG_DEVICE void multiply_fragments([[maybe_unused]] float* sums, [[maybe_unused]] const uint4& a,
                                  [[maybe_unused]] const uint2& b) {
  if constexpr (kArchitecture >= 80 && std::is_same_v<T, Bfloat16>) {
    NG_WIDE_MMA("bf16.bf16");
  } else if constexpr (kArchitecture >= 80) {
    NG_WIDE_MMA("f16.f16");
  } else if constexpr (kArchitecture >= 75 && std::is_same_v<T, __half>) {
    NG_MMA(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};");
  }
}

#undef NG_WIDE_MMA
#undef NG_MMA

/// The same with twice the terms, of unsigned bytes in `a` and signed ones in `b`.
template <std::same_as<Byte> T>
NG_DEVICE void multiply_fragments([[maybe_unused]] int* sums, [[maybe_unused]] const uint4& a,
                                  [[maybe_unused]] const uint2& b) {
  if constexpr (kArchitecture >= 80) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  } else if constexpr (kHasType<T>) {
    const auto add_quarter = [](int* pair, unsigned rows, unsigned columns) {
      asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(pair[0]), "+r"(pair[1])
          : "r"(rows), "r"(columns));
    };
    add_quarter(sums, a.x, b.x);
    add_quarter(sums + 2, a.y, b.x);
    add_quarter(sums, a.z, b.y);
    add_quarter(sums + 2, a.w, b.y);
  }
}

/// Four 8x8 matrices. Each lane names one row.
template <bool kTransposed = false>
NG_DEVICE uint4 load_matrices([[maybe_unused]] const std::byte* row) {
  uint4 matrices{};
#define NG_LDMATRIX(how)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(matrices.x), "=r"(matrices.y), "=r"(matrices.z), "=r"(matrices.w)  \
               : "r"(shared_address(row))                                                \
               : "memory")
  if constexpr (kArchitecture >= 75 && kTransposed) {
    NG_LDMATRIX(".trans");
  } else if constexpr (kArchitecture >= 75) {
    NG_LDMATRIX("");
  }
#undef NG_LDMATRIX
  return matrices;
}

/// fp16 and int8 from Turing on, and bf16 from Ampere. Each warp has 32 rows and half of the columns.
template <class T, int kRows, int kColumns>
class WarpMma {
 public:
  NG_DEVICE void add(const std::byte* stage) {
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
          multiply_fragments<T>(sums_[i][j], a[i], make_uint2(b.x, b.y));
          multiply_fragments<T>(sums_[i][j + 1], a[i], make_uint2(b.z, b.w));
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

  Sum<T> sums_[2][kFragments][4] = {};
};

template <class T, int kRows, int kColumns>
using Mma = std::conditional_t<std::is_same_v<T, float>, SimtMma<kRows, kColumns>, WarpMma<T, kRows, kColumns>>;

}  // namespace nightglass::cuda
