#pragma once

#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/gemm.cuh"
#include "backend/cuda/kernels/real.cuh"

// From a GEMM's sums to its output.
namespace nightglass::cuda {

/// Rows of the GEMM for each pixel of the output, as a power of two.
NG_PORTABLE int pool_shift(const ConvolutionJob& job) {
  return job.op.epilogue.pool ? 2 : 0;
}

/// From the sums of a block of filters to what is activated.
template <class T>
class Bias {
 public:
  Bias() = default;
  NG_DEVICE Bias(const ConvolutionJob& job, int filter) : bias_(load(job.bias + filter)) {
    if constexpr (std::is_same_v<T, Byte>) scales_ = load(job.scales + filter);
  }

  NG_DEVICE Block operator()(const Block& sums) const {
    return std::is_same_v<T, Byte> ? sums * scales_ + bias_ : sums + bias_;
  }

 private:
  Block bias_{};
  Block scales_{};
};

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

/// `pixel` counts through the batch.
template <class T>
NG_DEVICE void add_residual_and_write(const ConvolutionJob& job, int pixel, int filter, const Block& block) {
  Block one[] = {block};
  if (job.op.epilogue.residual) {
    add_real<T>(job.residual, {pixel}, filter, one);
    activate<T>(job.op.epilogue.after_residual, one);
  }
  write_real<T>(job.output, {pixel}, filter, one);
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
  template <class Number>
  NG_DEVICE void put_fragment(int row, int column, const Number* fragment) const {
    const int lane = thread_index() % kWarp;
    float* first = at(row + lane / 4, lane % 4 * 2) + column / 2;
    *reinterpret_cast<float2*>(first) = make_float2(static_cast<float>(fragment[0]), static_cast<float>(fragment[1]));
    *reinterpret_cast<float2*>(first + 8 * kStride) =
        make_float2(static_cast<float>(fragment[2]), static_cast<float>(fragment[3]));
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
  NG_DEVICE TileWriter(const GemmJob& job, const Share& share, std::byte* shared)
      : job_(job), share_(share), shared_(shared), bias_(has_filters() ? Bias<T>(job, filter()) : Bias<T>()) {}

  /// For the tile's threads, once each has added its last stage.
  template <class Mma>
  NG_DEVICE void write_from(const Mma& mma) const {
    __syncthreads();
    mma.spill(sums());
    if (in_cluster()) {
      synchronize_cluster();
    } else {
      __syncthreads();
    }
    if (has_filters()) write_output();
    if (in_cluster()) leave_cluster();
  }

 private:
  static constexpr int kThreads = Tile{kRows, kColumns}.threads();
  static constexpr int kAcross = kColumns / kBlock;
  static constexpr int kDown = kThreads / kAcross;

  NG_DEVICE void write_output() const {
    if (job_.partial_sums != nullptr) return write_partial_sums();
    if constexpr (!std::is_same_v<T, float>) {
      const ops::Epilogue& epilogue = job_.op.epilogue;
      if (!in_cluster() && !epilogue.pool && epilogue.after_residual == ops::Activation::linear) return write_in_bulk();
    }
    // Splits take turns at the pixels.
    const int shift = pool_shift(job_);
    const int splits = job_.splits.value();
#pragma unroll 1
    for (int pixel = first_own_row() * splits + share_.split; pixel < rows() >> shift; pixel += kDown * splits) {
      const Block block = activate_and_pool<T>(job_, [&](int i) { return bias_(total((pixel << shift) + i)); });
      add_residual_and_write<T>(job_, (share_.first_row >> shift) + pixel, filter(), block);
    }
  }

  NG_DEVICE Block total(int row) const {
    if (!in_cluster()) return sums().block(row, column());
    Block sum{};
#pragma unroll 4
    for (int split = 0; split < job_.splits.value(); ++split) {
      sum = sum + SharedSums<kColumns>{in_block(sums().data, split)}.block(row, column());
    }
    return sum;
  }

  /// The usual case, several pixels at a time: a tile has too few warps to hide the latency of one.
  NG_DEVICE void write_in_bulk() const {
    constexpr int kCount = lesser(kRows / kDown, 4);
#pragma unroll 1
    for (int first = first_own_row(); first < rows(); first += kCount * kDown) {
      int pixels[kCount];
      Block blocks[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int row = first + i * kDown;
        pixels[i] = row < rows() ? share_.first_row + row : -1;
        blocks[i] = bias_(sums().block(row, column()));
      }
      activate<T>(job_.op.epilogue.activation, blocks);
      if (job_.op.epilogue.residual) add_real<T>(job_.residual, pixels, filter(), blocks);
      write_real<T>(job_.output, pixels, filter(), blocks);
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

  const GemmJob& job_;
  Share share_;
  std::byte* shared_;
  Bias<T> bias_;
};

}  // namespace nightglass::cuda
