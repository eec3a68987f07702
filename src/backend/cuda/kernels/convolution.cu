#include "backend/cuda/kernels/convolution.h"

#include <utility>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/multipliers.cuh"

namespace nightglass::cuda {
namespace {

constexpr int kSimpleThreads = 256;

/// Blocks are numbered by row tile, then group, then column tile, then split.
struct ProductJob : ConvolutionJob {
  Divisor splits;
  Divisor column_tiles;
  Divisor groups;
  int group_channels;
  int stages;
};

/// One block's share of the product.
struct Share {
  int split;
  int first_row;
  int first_channel;
  int first_filter;
  int filters;  ///< From the first to the end of the group.
  int first_step;
  int steps;
};

NG_DEVICE Share share_of_block(const ProductJob& job, Tile tile) {
  const auto [tile_index, split] = job.splits.divide(static_cast<int>(blockIdx.x));
  const auto [rest, column_tile] = job.column_tiles.divide(tile_index);
  const auto [row_tile, group] = job.groups.divide(rest);
  const int first_step = job.splits.divide(split * job.order.steps()).quotient;
  return {.split = split,
          .first_row = row_tile * tile.rows,
          .first_channel = group * job.group_channels,
          .first_filter = group * job.group_filters + column_tile * tile.columns,
          .filters = job.group_filters - column_tile * tile.columns,
          .first_step = first_step,
          .steps = job.splits.divide((split + 1) * job.order.steps()).quotient - first_step};
}

NG_PORTABLE int padded_filters(const ConvolutionJob& job) {
  return job.op.groups * job.group_filters;
}

/// A large network's weights come from memory every time. The whole grid asks for them while it waits for its input.
NG_DEVICE void prefetch_weights(const ConvolutionJob& job) {
  const std::int64_t lines = std::int64_t{padded_filters(job)} * job.order.steps();
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t line = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; line < lines; line += threads) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const std::byte*>(job.weights) + line * kStepBytes));
  }
}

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

template <class T, int kRows, int kColumns>
class TileProduct {
 public:
  NG_DEVICE TileProduct(const ProductJob& job, std::byte* shared)
      : job_(job), share_(share_of_block(job, {kRows, kColumns})), shared_(shared) {}

  NG_DEVICE void run() {
    const Block bias = has_filters() ? load(job_.bias + filter()) : Block{};
    Multiplier<T, kRows, kColumns> multiplier;
    sum(multiplier);
    admit_next_kernel();
    __syncthreads();  // The stages become the sums.
    if (job_.partial_sums == nullptr && job_.op.epilogue.residual) fetch_residual();
    multiplier.spill(sums());
    await_copies(0);
    if (in_cluster()) {
      synchronize_cluster();
    } else {
      __syncthreads();
    }
    if (job_.partial_sums != nullptr) return write_partial_sums();
    write_output(bias);
    if (in_cluster()) leave_cluster();
  }

 private:
  static constexpr int kThreads = Tile{kRows, kColumns}.threads();
  static constexpr int kStageBytes = Tile{kRows, kColumns}.stage_bytes();
  static constexpr int kSumBytes = Tile{kRows, kColumns}.sum_bytes();
  // In the epilogue each thread keeps to one block of filters.
  static constexpr int kAcross = kColumns / kBlock;
  static constexpr int kDown = kThreads / kAcross;

  NG_DEVICE void sum(Multiplier<T, kRows, kColumns>& multiplier) {
    InputLoader<T, kRows, kThreads> inputs(job_, share_.first_row, share_.first_channel);
    WeightLoader<kColumns, kThreads> weights(job_, share_.first_filter, share_.filters);
    const auto stage = [this](int index) { return shared_ + index * kStageBytes; };
    const int ahead = job_.stages - 1;

#pragma unroll 1
    for (int i = 0; i < min(ahead, share_.steps); ++i) {
      weights.start(share_.first_step + i, stage(i) + kRows * kStepBytes);
      weights.land();
    }
    prefetch_weights(job_);
    await_inputs();
#pragma unroll 1
    for (int i = 0; i < ahead; ++i) {
      if (i < share_.steps) {
        inputs.start(share_.first_step + i, stage(i));
        inputs.land();
      }
      commit_copies();
    }

    int current = 0;
    int vacant = ahead;
#pragma unroll 1
    for (int i = 0; i < share_.steps; ++i) {
      await_copies(ahead - 1);
      multiplier.acquire();
      __syncthreads();
      multiplier.start(stage(current));
      const bool more = i + ahead < share_.steps;
      if (more) {
        inputs.start(share_.first_step + i + ahead, stage(vacant));
        weights.start(share_.first_step + i + ahead, stage(vacant) + kRows * kStepBytes);
      }
      commit_copies();
      multiplier.finish(stage(current));
      if (more) {
        inputs.land();
        weights.land();
      }
      vacant = current;
      current = current == ahead ? 0 : current + 1;
    }
  }

  /// Calls `visit(pixel of the tile, place)` for this thread's blocks of the output. Splits take turns.
  template <class Visit>
  NG_DEVICE void for_each_place(const Visit& visit) const {
    if (!has_filters()) return;
    const int pixels = min(kRows, job_.rows - share_.first_row) >> pool_shift(job_);
    const int first = share_.first_row >> pool_shift(job_);
    const int splits = job_.splits.value();
#pragma unroll 1
    for (int pixel = thread_index() / kAcross * splits + share_.split; pixel < pixels; pixel += kDown * splits) {
      visit(pixel, Place(job_, first + pixel, filter()));
    }
  }

  /// All at once, since the epilogue would wait for each block in turn.
  NG_DEVICE void fetch_residual() const {
    for_each_place([&](int pixel, const Place& place) {
      constexpr int kChunks = kBlock * sizeof(T) / kChunkBytes;
      const auto* from = reinterpret_cast<const std::byte*>(place.in<T>(job_.residual));
      auto* to = reinterpret_cast<std::byte*>(residual(pixel));
      Copies<kChunks> copies;
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        copies.start(i, to + i * kChunkBytes, from + i * kChunkBytes, true);
      }
      copies.land();
    });
    commit_copies();
  }

  NG_DEVICE void write_output(const Block& bias) const {
    for_each_place([&](int pixel, const Place& place) {
      const Block block = activate_and_pool<T>(job_, [&](int i) {
        const int row = (pixel << pool_shift(job_)) + i;
        if (!in_cluster()) return bias + sums().block(row, column());
        Block total = bias;
#pragma unroll 4
        for (int split = 0; split < job_.splits.value(); ++split) {
          total = total + SharedSums<kColumns>{in_block(sums().data, split)}.block(row, column());
        }
        return total;
      });
      add_residual_and_write(job_, place, block, residual(pixel));
    });
  }

  NG_DEVICE void write_partial_sums() const {
    if (!has_filters()) return;
    const std::int64_t first = std::int64_t{share_.split} * job_.rows + share_.first_row;
#pragma unroll 1
    for (int row = thread_index() / kAcross; row < min(kRows, job_.rows - share_.first_row); row += kDown) {
      store(job_.partial_sums + (first + row) * padded_filters(job_) + filter(), sums().block(row, column()));
    }
  }

  static NG_DEVICE int column() { return thread_index() % kAcross * kBlock; }
  NG_DEVICE int filter() const { return share_.first_filter + column(); }
  NG_DEVICE bool has_filters() const { return column() < share_.filters; }
  NG_DEVICE bool in_cluster() const { return job_.splits.value() > 1 && job_.partial_sums == nullptr; }
  NG_DEVICE SharedSums<kColumns> sums() const { return {reinterpret_cast<float*>(shared_)}; }
  NG_DEVICE T* residual(int pixel) const {
    return reinterpret_cast<T*>(shared_ + kSumBytes) + pixel * kColumns + column();
  }

  const ProductJob& job_;
  Share share_;
  std::byte* shared_;
};

template <class T, int kRows, int kColumns>
__global__ void __launch_bounds__(2 * kRows, 2) product_kernel(NG_JOB ProductJob job) {
  extern __shared__ __align__(1024) std::byte stages[];
  TileProduct<T, kRows, kColumns>(job, stages).run();
}

/// The end of a split product on a card without clusters. A thread has one block of the output.
template <class T>
__global__ void __launch_bounds__(kSimpleThreads) add_splits_kernel(NG_JOB ProductJob job) {
  begin_kernel();
  const int filters = padded_filters(job);
  const int pixel = index_in_grid() / (filters / kBlock);
  if (pixel >= job.rows >> pool_shift(job)) return;
  const Place place(job, pixel, index_in_grid() % (filters / kBlock) * kBlock);
  const Block block = activate_and_pool<T>(job, [&](int i) {
    const int row = (pixel << pool_shift(job)) + i;
    Block total = load(job.bias + place.filter);
    for (int split = 0; split < job.splits.value(); ++split) {
      total = total + load(job.partial_sums + (std::int64_t{split} * job.rows + row) * filters + place.filter);
    }
    return total;
  });
  add_residual_and_write(job, place, block, place.in<T>(job.residual));
}

// The first layer has too few channels for a chunk, and is bound by its output. A warp takes 16 pixels and 32 filters,
// and reads its fragments straight from the input: a step is four taps, one for each lane of a quad.
constexpr int kFirstLayerFilters = 32;
constexpr int kFirstLayerFragments = kFirstLayerFilters / 8;
constexpr int kFirstLayerPixels = 16;
constexpr int kFirstLayerTaps = 4;

/// [step][fragment][lane]. The filters are dealt out so that each lane ends up with a block of them.
NG_DEVICE void stage_first_layer_weights(const ConvolutionJob& job, int steps, uint2* staged) {
  const int filter_taps = round_up(job.order.chunks, kStepBytes / static_cast<int>(sizeof(uint2)));
  for (int i = thread_index(); i < steps * kFirstLayerFragments * kWarp; i += kSimpleThreads) {
    const int column = i % kWarp / 4;
    const int fragment = i / kWarp % kFirstLayerFragments;
    const int filter =
        static_cast<int>(blockIdx.y) * kFirstLayerFilters + column / 2 * kBlock + 2 * fragment + column % 2;
    const int tap = i / (kWarp * kFirstLayerFragments) * kFirstLayerTaps + i % 4;
    staged[i] =
        filter < job.group_filters ? static_cast<const uint2*>(job.weights)[filter * filter_taps + tap] : uint2{};
  }
}

/// Adds the products for this lane's two rows, which are 8 apart in the fragment.
NG_DEVICE void sum_first_layer(const ConvolutionJob& job, int steps, const uint2* staged, const Window (&windows)[2],
                               Block (&blocks)[2]) {
  const int lane = thread_index() % kWarp;
  float sums[kFirstLayerFragments][4] = {};
#pragma unroll 3
  for (int step = 0; step < steps; ++step) {
    const int tap = step * kFirstLayerTaps + lane % 4;
    const Divisor::Result in_window = job.order.window_width.divide(tap);
    const auto read = [&](const Window& window) {
      const int y = window.top + in_window.quotient * job.op.dilation;
      const int x = window.left + in_window.remainder * job.op.dilation;
      if (tap >= job.order.chunks || !is_inside(job.input.shape, y, x)) return uint2{};
      return *reinterpret_cast<const uint2*>(
          job.input.at<const __half>(window.image, y * job.input.shape.width + x, 0));
    };
    const uint2 upper = read(windows[0]);
    const uint2 lower = read(windows[1]);
#pragma unroll
    for (int j = 0; j < kFirstLayerFragments; ++j) {
      multiply_fragments(sums[j], make_uint4(upper.x, lower.x, upper.y, lower.y),
                         staged[(step * kFirstLayerFragments + j) * kWarp + lane]);
    }
  }
  blocks[0] = blocks[0] + Block::of([&](int i) { return sums[i / 2][i % 2]; });
  blocks[1] = blocks[1] + Block::of([&](int i) { return sums[i / 2][2 + i % 2]; });
}

__global__ void __launch_bounds__(kSimpleThreads) first_layer_kernel(NG_JOB ConvolutionJob job) {
  extern __shared__ uint2 staged[];
  const int steps = ceil_div(job.order.chunks, kFirstLayerTaps);
  const int lane = thread_index() % kWarp;
  const int filter = static_cast<int>(blockIdx.y) * kFirstLayerFilters + lane % 4 * kBlock;
  const Block bias = filter < job.group_filters ? load(job.bias + filter) : Block{};
  stage_first_layer_weights(job, steps, staged);
  __syncthreads();
  begin_kernel();

  const int shift = pool_shift(job);
  const int pixels = job.rows >> shift;
  const int stride = static_cast<int>(gridDim.x) * (kSimpleThreads / kWarp) * kFirstLayerPixels;
  for (int first = index_in_grid() / kWarp * kFirstLayerPixels; first < pixels; first += stride) {
    const int own[2] = {first + lane / 4, first + lane / 4 + 8};
    Block results[2] = {};
#pragma unroll 1
    for (int i = 0; i < 1 << shift; ++i) {
      const Window windows[2] = {window_at(job, (min(own[0], pixels - 1) << shift) + i),
                                 window_at(job, (min(own[1], pixels - 1) << shift) + i)};
      Block blocks[2] = {bias, bias};
      sum_first_layer(job, steps, staged, windows, blocks);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const Block value = activate<__half>(job.op.epilogue.activation, blocks[k]);
        results[k] = i == 0 ? value : maximum(results[k], value);
      }
    }
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      if (own[k] >= pixels || filter >= job.group_filters) continue;
      const Place place(job, own[k], filter);
      add_residual_and_write(job, place, results[k], place.in<__half>(job.residual));
    }
  }
}

using ProductKernel = void (*)(ProductJob);

template <class T, const auto& kTiles, std::size_t... kIndex>
ProductKernel product_kernel_for(Tile tile, std::index_sequence<kIndex...> /*indices*/) {
  const std::array<ProductKernel, sizeof...(kIndex)> kernels{
      product_kernel<T, kTiles[kIndex].rows, kTiles[kIndex].columns>...};
  return kernels.at(std::find(kTiles.begin(), kTiles.end(), tile) - kTiles.begin());
}

}  // namespace

void launch_product(const Stream& stream, ElementType type, const ConvolutionJob& job, const Tiling& tiling) {
  const Tile tile = tiling.tile;
  const bool half = type == ElementType::float16;
  const ProductKernel kernel =
      half ? product_kernel_for<__half, kHalfTiles>(tile, std::make_index_sequence<kHalfTiles.size()>())
           : product_kernel_for<float, kFloatTiles>(tile, std::make_index_sequence<kFloatTiles.size()>());
  const int column_tiles = ceil_div(job.group_filters, tile.columns);
  ProductJob product{job,
                     Divisor(tiling.splits),
                     Divisor(column_tiles),
                     Divisor(job.op.groups),
                     job.input.shape.channels / job.op.groups,
                     tiling.stages};
  const std::size_t residual_bytes = job.op.epilogue.residual ? element_bytes(type) : 0;
  stream.launch(kernel,
                {.blocks = dim3(ceil_div(job.rows, tile.rows) * job.op.groups * column_tiles * tiling.splits),
                 .threads = tile.threads(),
                 .shared_bytes = tiling.shared_bytes(job.order.steps(), residual_bytes),
                 .cluster = job.partial_sums == nullptr ? tiling.splits : 1},
                product);
  if (job.partial_sums == nullptr) return;
  const int blocks = (job.rows >> pool_shift(job)) * (padded_filters(job) / kBlock);
  stream.launch(half ? add_splits_kernel<__half> : add_splits_kernel<float>,
                {.blocks = dim3(ceil_div(blocks, kSimpleThreads)), .threads = kSimpleThreads}, product);
}

void launch_first_layer(const Stream& stream, const ConvolutionJob& job) {
  constexpr int kBlocksPerMultiprocessor = 4;
  const int needed = ceil_div(job.rows >> pool_shift(job), kSimpleThreads / kWarp * kFirstLayerPixels);
  const int blocks = std::min(needed, stream.card().capabilities().multiprocessors * kBlocksPerMultiprocessor);
  const std::size_t steps = ceil_div(job.order.chunks, kFirstLayerTaps);
  stream.launch(first_layer_kernel,
                {.blocks = dim3(blocks, ceil_div(job.group_filters, kFirstLayerFilters)),
                 .threads = kSimpleThreads,
                 .shared_bytes = steps * kFirstLayerFragments * kWarp * sizeof(uint2)},
                job);
}

}  // namespace nightglass::cuda
