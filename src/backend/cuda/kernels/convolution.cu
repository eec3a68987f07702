#include "backend/cuda/kernels/convolution.h"

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/gemm.cuh"
#include "backend/cuda/kernels/mma.cuh"

namespace nightglass::cuda {
namespace {

constexpr int kSimpleThreads = 256;

/// The GEMM for every GPU. All threads both copy and multiply, with the copies `stages - 1` steps ahead.
template <class T, int kRows, int kColumns>
__global__ void __launch_bounds__(2 * kRows, Tile{kRows, kColumns}.blocks()) gemm_kernel(NG_JOB GemmJob job) {
  if (!kHasType<T>) __trap();
  extern __shared__ __align__(128) std::byte ring[];
  constexpr Tile kTile{kRows, kColumns};
  constexpr int kStageBytes = kTile.stage_bytes();
  const auto stage = [&](int index) { return ring + index * kStageBytes; };
  const Share share = share_of_block(job, kTile);
  InputLoader<T, kRows, kTile.threads()> inputs(job, share.first_row, share.first_channel);
  WeightLoader<kColumns, kTile.threads()> weights(job, share.first_filter, share.filters);
  const int ahead = job.stages - 1;

#pragma unroll 1
  for (int i = 0; i < min(ahead, share.steps); ++i) {
    weights.start(share.first_step + i, stage(i) + kRows * kStepBytes);
    weights.land();
  }
  await_inputs();
#pragma unroll 1
  for (int i = 0; i < ahead; ++i) {
    if (i < share.steps) {
      inputs.start(share.first_step + i, stage(i));
      inputs.land();
    }
    commit_copies();
  }

  Mma<T, kRows, kColumns> mma;
  int current = 0;
  int vacant = ahead;
#pragma unroll 1
  for (int i = 0; i < share.steps; ++i) {
    await_copies(ahead - 1);
    __syncthreads();
    const bool more = i + ahead < share.steps;
    if (more) {
      inputs.start(share.first_step + i + ahead, stage(vacant));
      weights.start(share.first_step + i + ahead, stage(vacant) + kRows * kStepBytes);
    }
    commit_copies();
    mma.add(stage(current));
    if (more) {
      inputs.land();
      weights.land();
    }
    vacant = current;
    current = current == ahead ? 0 : current + 1;
  }
  admit_next_kernel();
  TileWriter<T, kRows, kColumns>(job, share, ring).write_from(mma);
}

/// The end of a split GEMM on a GPU without clusters. A thread has one block of the output.
template <class T>
__global__ void __launch_bounds__(kSimpleThreads) add_splits_kernel(NG_JOB GemmJob job) {
  begin_kernel();
  const int filters = padded_filters(job);
  const int pixel = index_in_grid() / (filters / kBlock);
  const int filter = index_in_grid() % (filters / kBlock) * kBlock;
  if (pixel >= job.rows >> pool_shift(job)) return;
  const Bias<T> bias(job, filter);
  const Block block = activate_and_pool<T>(job, [&](int i) {
    const int row = (pixel << pool_shift(job)) + i;
    Block total{};
    for (int split = 0; split < job.splits.value(); ++split) {
      total = total + load(job.partial_sums + (std::int64_t{split} * job.rows + row) * filters + filter);
    }
    return bias(total);
  });
  add_residual_and_write<T>(job, pixel, filter, block);
}

template <class T, const auto& kTiles>
void launch_typed(const Stream& stream, const GemmJob& job, Tile tile, const Grid& grid) {
  with_tile<kTiles>(tile, [&](auto rows, auto columns) {
    stream.launch(gemm_kernel<T, decltype(rows)::value, decltype(columns)::value>, grid, job);
  });
  if (job.partial_sums == nullptr) return;
  const int blocks = (job.rows >> pool_shift(job)) * (padded_filters(job) / kBlock);
  stream.launch(add_splits_kernel<T>, {.blocks = dim3(ceil_div(blocks, kSimpleThreads)), .threads = kSimpleThreads},
                job);
}

// The first layer has too few channels for a chunk, and is bound by its output. A warp takes 16 pixels and 32 filters,
// and reads its fragments straight from the input: a step is four taps, one for each lane of a quad.
namespace first_layer {

constexpr int kFilters = 32;
constexpr int kFragments = kFilters / 8;
constexpr int kPixels = 16;
constexpr int kBlocksPerMultiprocessor = 3;
/// The steps whose loads are in flight together: all of a 3x3 window.
constexpr int kRound = 3;

/// A step's constants, in shared memory.
struct alignas(16) Step {
  struct alignas(16) Tap {
    int down;
    int right;
    int pixels;  ///< From the window's corner.
    bool exists;
  };

  Tap taps[4];
  uint2 weights[kFragments][kWarp];
};

static_assert(round_up(kMaxFirstLayerTaps / 4, kRound) * sizeof(Step) <= kDefaultSharedBytes);

NG_PORTABLE int step_count(const ConvolutionJob& job) {
  return round_up(ceil_div(job.order.chunks, 4), kRound);
}

/// The filters are dealt out so that each lane ends up with a block of them.
NG_DEVICE void prepare(const ConvolutionJob& job, Step* steps) {
  const int filter_taps = round_up(job.order.chunks, kStepBytes / static_cast<int>(sizeof(uint2)));
  const int lane = thread_index() % kWarp;
  for (int i = thread_index() / kWarp; i < step_count(job) * kFragments; i += kSimpleThreads / kWarp) {
    Step& step = steps[i / kFragments];
    const int fragment = i % kFragments;
    const int filter = static_cast<int>(blockIdx.y) * kFilters + lane / 8 * kBlock + 2 * fragment + lane / 4 % 2;
    const int tap = i / kFragments * 4 + lane % 4;
    const bool exists = tap < job.order.chunks;
    step.weights[fragment][lane] = exists && filter < job.group_filters
                                       ? static_cast<const uint2*>(job.weights)[filter * filter_taps + tap]
                                       : uint2{};
    if (fragment > 0 || lane >= 4) continue;
    const auto [row, column] = job.order.window_width.divide(tap);
    const int dilation = job.op.dilation;
    step.taps[lane] = {row * dilation, column * dilation, (row * job.input.shape.width + column) * dilation, exists};
  }
}

/// The biased sums of this lane's two rows, which are 8 apart in the fragment.
template <class T>
NG_DEVICE void sum(const ConvolutionJob& job, const Step* steps, const Window (&windows)[2], const Block& bias,
                   Block (&blocks)[2]) {
  const int lane = thread_index() % kWarp;
  const auto corner = [&](const Window& window) {
    const int pixel = window.top * job.input.shape.width + window.left;
    return reinterpret_cast<const uint2*>(job.input.at<const T>(window.image, pixel, 0));
  };
  const uint2* corners[2] = {corner(windows[0]), corner(windows[1])};
  float sums[kFragments][4];
#pragma unroll
  for (int i = 0; i < kBlock; ++i) sums[i / 2][i % 2] = sums[i / 2][2 + i % 2] = bias[i];
#pragma unroll 1
  for (const Step* round = steps; round < steps + step_count(job); round += kRound) {
    uint4 inputs[kRound];
#pragma unroll
    for (int i = 0; i < kRound; ++i) {
      const Step::Tap tap = round[i].taps[lane % 4];
      const auto read = [&](int k) {
        const bool wanted =
            tap.exists && is_inside(job.input.shape, windows[k].top + tap.down, windows[k].left + tap.right);
        return wanted ? corners[k][tap.pixels] : uint2{};
      };
      const uint2 upper = read(0);
      const uint2 lower = read(1);
      inputs[i] = make_uint4(upper.x, lower.x, upper.y, lower.y);
    }
#pragma unroll
    for (int i = 0; i < kRound; ++i) {
#pragma unroll
      for (int j = 0; j < kFragments; ++j) multiply_fragments<T>(sums[j], inputs[i], round[i].weights[j][lane]);
    }
  }
  blocks[0] = Block::of([&](int i) { return sums[i / 2][i % 2]; });
  blocks[1] = Block::of([&](int i) { return sums[i / 2][2 + i % 2]; });
}

template <class T, bool kPool>
__global__ void __launch_bounds__(kSimpleThreads, kPool ? 2 : kBlocksPerMultiprocessor)
    kernel(NG_JOB ConvolutionJob job) {
  extern __shared__ Step steps[];
  const int lane = thread_index() % kWarp;
  const int filter = static_cast<int>(blockIdx.y) * kFilters + lane % 4 * kBlock;
  const Block bias = filter < job.group_filters ? load(job.bias + filter) : Block{};
  prepare(job, steps);
  __syncthreads();
  await_inputs();

  constexpr int kPositions = kPool ? 4 : 1;
  const int pixels = job.rows / kPositions;
  const int stride = static_cast<int>(gridDim.x) * (kSimpleThreads / kWarp) * kPixels;
  for (int first = index_in_grid() / kWarp * kPixels; first < pixels; first += stride) {
    const int own[2] = {first + lane / 4, first + lane / 4 + 8};
    Block results[2] = {};
#pragma unroll 1
    for (int i = 0; i < kPositions; ++i) {
      const Window windows[2] = {window_at(job, min(own[0], pixels - 1) * kPositions + i, kPool),
                                 window_at(job, min(own[1], pixels - 1) * kPositions + i, kPool)};
      Block blocks[2];
      sum<T>(job, steps, windows, bias, blocks);
      activate<T>(job.op.epilogue.activation, blocks);
#pragma unroll
      for (int k = 0; k < 2; ++k) results[k] = i == 0 ? blocks[k] : maximum(results[k], blocks[k]);
    }
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      if (own[k] >= pixels || filter >= job.group_filters) continue;
      add_residual_and_write<T>(job, own[k], filter, results[k]);
    }
  }
}

}  // namespace first_layer
}  // namespace

void launch_gemm(const Stream& stream, ElementType type, const ConvolutionJob& job, const Tiling& tiling) {
  const GemmJob gemm(job, tiling);
  const auto launch = type == ElementType::float32   ? launch_typed<float, kFloatTiles>
                      : type == ElementType::float16 ? launch_typed<__half, kHalfTiles>
                      : type == ElementType::uint8   ? launch_typed<Byte, kHalfTiles>
                                                     : launch_typed<Bfloat16, kHalfTiles>;
  launch(stream, gemm, tiling.tile, gemm.grid(tiling));
}

void launch_first_layer(const Stream& stream, ElementType type, const ConvolutionJob& job) {
  const bool pool = job.op.epilogue.pool;
  const int needed = ceil_div(job.rows >> pool_shift(job), kSimpleThreads / kWarp * first_layer::kPixels);
  const int resident = stream.gpu().capabilities().multiprocessors * (pool ? 2 : first_layer::kBlocksPerMultiprocessor);
  stream.launch(type == ElementType::bfloat16 ? first_layer::kernel<Bfloat16, false>
                : pool                        ? first_layer::kernel<__half, true>
                                              : first_layer::kernel<__half, false>,
                {.blocks = dim3(std::min(needed, resident), ceil_div(job.group_filters, first_layer::kFilters)),
                 .threads = kSimpleThreads,
                 .shared_bytes = first_layer::step_count(job) * sizeof(first_layer::Step)},
                job);
}

}  // namespace nightglass::cuda
