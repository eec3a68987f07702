#pragma once

#include <cstddef>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/convolution.h"

// Bringing a convolution's operands into shared memory.
namespace nightglass::cuda {

NG_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Where a chunk lies in a stage. Permuting each row's chunks avoids bank conflicts, and is what wgmma expects.
NG_DEVICE int swizzled(int row, int chunk) {
  return row * kStepBytes + (chunk ^ (row % kStepChunks)) * kChunkBytes;
}

#if __CUDA_ARCH__ >= 800

/// Up to kCount copies of a chunk from global to shared memory, which proceed while the thread computes.
template <int kCount>
class Copies {
 public:
  /// Copies zeros unless `wanted`.
  NG_DEVICE void start(int /*index*/, std::byte* to, const void* from, bool wanted) {
    const int bytes = wanted ? kChunkBytes : 0;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
                 : "memory");
  }

  /// Must follow before the next round of `start`.
  NG_DEVICE void land() {}
};

/// Closes a group of this thread's copies.
NG_DEVICE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all groups but the latest `pending`. The instruction wants a constant.
template <int kPending = 0>
NG_DEVICE void await_copies(int pending) {
  if constexpr (kPending < kMaxStages - 2) {
    if (pending > kPending) return await_copies<kPending + 1>(pending);
  }
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

#else

/// Before Ampere, the chunks travel through registers.
template <int kCount>
class Copies {
 public:
  NG_DEVICE void start(int index, std::byte* to, const void* from, bool wanted) {
    targets_[index] = to;
    chunks_[index] = wanted ? *static_cast<const uint4*>(from) : uint4{};
  }

  NG_DEVICE void land() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) *reinterpret_cast<uint4*>(targets_[i]) = chunks_[i];
  }

 private:
  std::byte* targets_[kCount];
  uint4 chunks_[kCount];
};

NG_DEVICE void commit_copies() {}
NG_DEVICE void await_copies(int /*pending*/) {}

#endif

/// The corner of the window for a row of the GEMM.
struct Window {
  int image;
  int top;
  int left;
};

NG_DEVICE Window window_at(const ConvolutionJob& job, int row, bool pool) {
  const auto [image, pixel] = job.output_pixels.divide(pool ? row / 4 : row);
  const auto [y, x] = job.output_width.divide(pixel);
  return {image, (pool ? 2 * y + row / 2 % 2 : y) * job.op.stride.height - job.op.padding,
          (pool ? 2 * x + row % 2 : x) * job.op.stride.width - job.op.padding};
}

NG_DEVICE bool is_inside(const Shape& shape, int y, int x) {
  return static_cast<unsigned>(y) < static_cast<unsigned>(shape.height) &&
         static_cast<unsigned>(x) < static_cast<unsigned>(shape.width);
}

/// Gathers the input for kRows rows, a step at a time. Each thread keeps to one chunk of the step.
template <class T, int kRows, int kThreads>
class InputLoader {
 public:
  NG_DEVICE InputLoader(const ConvolutionJob& job, int first_row, int first_channel) : job_(job) {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      // Rows past the end repeat the last, and their sums are dropped.
      const Window window = window_at(job, min(first_row + row(i), job.rows - 1), job.op.epilogue.pool);
      tops_[i] = window.top;
      lefts_[i] = window.left;
      corners_[i] =
          job.input.at<const T>(window.image, window.top * job.input.shape.width + window.left, first_channel);
    }
  }

  NG_DEVICE void start(int step, std::byte* stage) {
    const int chunk = step * kStepChunks + thread_index() % kStepChunks;
    const SumOrder::Term term = job_.order.term(chunk);
    const int down = term.row * job_.op.dilation;
    const int right = term.column * job_.op.dilation;
    const std::int64_t offset = std::int64_t{down * job_.input.shape.width + right} * job_.input.pixel_stride +
                                term.chunk * static_cast<int>(kChunkBytes / sizeof(T));
    std::byte* to = stage + swizzled(row(0), thread_index() % kStepChunks);
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      const bool wanted = chunk < job_.order.chunks && is_inside(job_.input.shape, tops_[i] + down, lefts_[i] + right);
      // In bytes, the zeros round the image are its zero point.
      constexpr bool kPads = std::is_same_v<T, Byte>;
      copies_.start(i, to + i * kPassRows * kStepBytes, kPads && !wanted ? job_.padding : corners_[i] + offset,
                    kPads || wanted);
    }
  }

  NG_DEVICE void land() { copies_.land(); }

 private:
  static constexpr int kPassRows = kThreads / kStepChunks;
  static constexpr int kPasses = kRows / kPassRows;

  static NG_DEVICE int row(int pass) { return pass * kPassRows + thread_index() / kStepChunks; }

  const ConvolutionJob& job_;
  const T* corners_[kPasses];
  int tops_[kPasses];
  int lefts_[kPasses];
  Copies<kPasses> copies_;
};

/// Likewise for kColumns filters, of which `filters` exist.
template <int kColumns, int kThreads>
class WeightLoader {
 public:
  NG_DEVICE WeightLoader(const ConvolutionJob& job, int first_filter, int filters)
      : filter_bytes_(std::int64_t{job.order.steps()} * kStepBytes),
        first_(static_cast<const std::byte*>(job.weights) + (first_filter + row()) * filter_bytes_ +
               thread_index() % kStepChunks * kChunkBytes),
        filters_left_(filters - row()) {}

  NG_DEVICE void start(int step, std::byte* stage) {
    std::byte* to = stage + swizzled(row(), thread_index() % kStepChunks);
    const std::byte* from = first_ + std::int64_t{step} * kStepBytes;
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      copies_.start(i, to + i * kPassRows * kStepBytes, from + i * kPassRows * filter_bytes_,
                    i * kPassRows < filters_left_);
    }
  }

  NG_DEVICE void land() { copies_.land(); }

 private:
  static constexpr int kPassRows = kThreads / kStepChunks;
  static constexpr int kPasses = kColumns / kPassRows;

  static NG_DEVICE int row() { return thread_index() / kStepChunks; }

  std::int64_t filter_bytes_;
  const std::byte* first_;
  int filters_left_;
  Copies<kPasses> copies_;
};

}  // namespace nightglass::cuda
