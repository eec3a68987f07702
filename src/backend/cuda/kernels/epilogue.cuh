#pragma once

#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/gemm.cuh"

// From a GEMM's sums to its output.
namespace nightglass::cuda {

/// Rows of the GEMM for each pixel of the output, as a power of two.
NG_PORTABLE int pool_shift(const ConvolutionJob& job) {
  return job.op.epilogue.pool ? 2 : 0;
}

/// Activates `biased_sum(i)` for each of a pixel's rows, and pools them.
template <class T, class BiasedSum>
NG_DEVICE Block activate_and_pool(const ConvolutionJob& job, const BiasedSum& biased_sum) {
  Block result{};
#pragma unroll 1
  for (int i = 0; i < 1 << pool_shift(job); ++i) {
    const Block value = activate<T>(job.op.epilogue.activation, biased_sum(i));
    result = i == 0 ? value : maximum(result, value);
  }
  return result;
}

/// `residual` is read only if the epilogue has one. `pixel` counts through the batch.
template <class T>
NG_DEVICE void add_residual_and_write(const ConvolutionJob& job, int pixel, int filter, Block block,
                                      const T* residual) {
  if (job.op.epilogue.residual) block = activate<T>(job.op.epilogue.after_residual, block + load(residual));
  write<T>(job.output, 0, pixel, filter, block);
}

/// A tile's sums in shared memory. The low halves of a row's blocks come first and then the high halves, so that
/// neither the MMA's writes nor the epilogue's reads meet in a bank.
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

NG_DEVICE void synchronize_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

/// Keeps this block's shared memory alive for the others. It does not wait for writes to land.
NG_DEVICE void leave_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

/// The same place in the shared memory of another block of the cluster.
NG_DEVICE float* in_block(float* shared, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
#endif
  return shared;
}

/// The sums pass through shared memory, where the stages were. There each thread keeps to one block of filters, and so
/// writes whole vectors, whichever way the MMA had the sums spread.
template <class T, int kRows, int kColumns>
class TileWriter {
 public:
  /// It reads only the bias, so it may come before `await_inputs`.
  NG_DEVICE TileWriter(const GemmJob& job, const Share& share, std::byte* shared)
      : job_(job), share_(share), shared_(shared), bias_(has_filters() ? load(job.bias + filter()) : Block{}) {}

  /// For the tile's threads, once each has added its last stage.
  template <class Mma>
  NG_DEVICE void write_from(const Mma& mma) const {
    synchronize_tile();
    if (job_.partial_sums == nullptr && job_.op.epilogue.residual) fetch_residual();
    mma.spill(sums());
    await_copies(0);
    if (in_cluster()) {
      synchronize_cluster();
    } else {
      synchronize_tile();
    }
    if (has_filters()) write_output();
    if (in_cluster()) leave_cluster();
  }

 private:
  static constexpr int kThreads = Tile{kRows, kColumns}.threads();
  static constexpr int kSumBytes = Tile{kRows, kColumns}.sum_bytes();
  static constexpr int kAcross = kColumns / kBlock;
  static constexpr int kDown = kThreads / kAcross;

  /// The block may have other threads.
  static NG_DEVICE void synchronize_tile() { asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory"); }

  /// Calls `visit(pixel of the tile, pixel of the batch)` for this thread's pixels. Splits take turns.
  template <class Visit>
  NG_DEVICE void for_each_pixel(const Visit& visit) const {
    const int pixels = rows() >> pool_shift(job_);
    const int first = share_.first_row >> pool_shift(job_);
    const int splits = job_.splits.value();
#pragma unroll 1
    for (int pixel = first_own_row() * splits + share_.split; pixel < pixels; pixel += kDown * splits) {
      visit(pixel, first + pixel);
    }
  }

  /// All at once, since the epilogue would wait for each block in turn.
  NG_DEVICE void fetch_residual() const {
    if (!has_filters()) return;
    for_each_pixel([&](int pixel, int in_batch) {
      constexpr int kChunks = kBlock * sizeof(T) / kChunkBytes;
      const auto* from = reinterpret_cast<const std::byte*>(job_.residual.at<const T>(0, in_batch, filter()));
      auto* to = reinterpret_cast<std::byte*>(residual(pixel));
      Copies<kChunks> copies;
#pragma unroll
      for (int i = 0; i < kChunks; ++i) copies.start(i, to + i * kChunkBytes, from + i * kChunkBytes, true);
      copies.land();
    });
    commit_copies();
  }

  NG_DEVICE void write_output() const {
    if (job_.partial_sums != nullptr) return write_partial_sums();
    if constexpr (!std::is_same_v<T, float>) {
      const ops::Epilogue& epilogue = job_.op.epilogue;
      if (!in_cluster() && !epilogue.pool && epilogue.after_residual == ops::Activation::linear) return write_in_bulk();
    }
    for_each_pixel([&](int pixel, int in_batch) {
      const Block block =
          activate_and_pool<T>(job_, [&](int i) { return biased_sum((pixel << pool_shift(job_)) + i); });
      add_residual_and_write(job_, in_batch, filter(), block, residual(pixel));
    });
  }

  NG_DEVICE Block biased_sum(int row) const {
    if (!in_cluster()) return bias_ + sums().block(row, column());
    Block total = bias_;
#pragma unroll 4
    for (int split = 0; split < job_.splits.value(); ++split) {
      total = total + SharedSums<kColumns>{in_block(sums().data, split)}.block(row, column());
    }
    return total;
  }

  /// The usual case, several pixels at a time: a tile has too few warps to hide the latency of one.
  NG_DEVICE void write_in_bulk() const {
    constexpr int kCount = lesser(kRows / kDown, 4);
    const int channels_left = job_.output.shape.channels - filter();
#pragma unroll 1
    for (int row = first_own_row(); row < rows(); row += kCount * kDown) {
      Block blocks[kCount];
      const auto for_each_block = [&](const auto& visit) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) visit(blocks[i], row + i * kDown);
      };
      for_each_block([&](Block& block, int at) { block = bias_ + sums().block(at, column()); });
      activate<T>(job_.op.epilogue.activation, blocks);
      if (job_.op.epilogue.residual) for_each_block([&](Block& block, int at) { block = block + load(residual(at)); });
      if (channels_left < kBlock) for_each_block([&](Block& block, int) { block = trimmed(block, channels_left); });
      for_each_block([&](const Block& block, int at) {
        if (at < rows()) store(job_.output.at<T>(0, share_.first_row + at, filter()), block);
      });
    }
  }

  NG_DEVICE void write_partial_sums() const {
    const std::int64_t first = std::int64_t{share_.split} * job_.rows + share_.first_row;
#pragma unroll 1
    for (int row = first_own_row(); row < rows(); row += kDown) {
      store(job_.partial_sums + (first + row) * padded_filters(job_) + filter(), sums().block(row, column()));
    }
  }

  static NG_DEVICE int first_own_row() { return thread_index() / kAcross; }
  static NG_DEVICE int column() { return thread_index() % kAcross * kBlock; }
  NG_DEVICE int rows() const { return min(kRows, job_.rows - share_.first_row); }
  NG_DEVICE int filter() const { return share_.first_filter + column(); }
  NG_DEVICE bool has_filters() const { return column() < share_.filters; }
  NG_DEVICE bool in_cluster() const { return job_.splits.value() > 1 && job_.partial_sums == nullptr; }
  NG_DEVICE SharedSums<kColumns> sums() const { return {reinterpret_cast<float*>(shared_)}; }
  NG_DEVICE T* residual(int pixel) const {
    return reinterpret_cast<T*>(shared_ + kSumBytes) + pixel * kColumns + column();
  }

  const GemmJob& job_;
  Share share_;
  std::byte* shared_;
  Block bias_;
};

}  // namespace nightglass::cuda
