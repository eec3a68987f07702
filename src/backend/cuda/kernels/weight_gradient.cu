#include "backend/cuda/kernels/weight_gradient.h"

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/mma.cuh"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "backend/cuda/kernels/hopper.cuh"
#endif

namespace nightglass::cuda {
namespace {

constexpr int kThreads = GradientTile::kThreads;
constexpr int kPositions = GradientTile::kPositions;
constexpr int kPanelBytes = GradientTile::kPanelBytes;
constexpr int kInputPanels = GradientTile::kInputPanels;

/// One block's share of the gradient. Blocks with the same positions are neighbours, and so meet in the cache.
struct GradientShare {
  int split;
  int bundle;
  int first_chunk;   ///< In the order of the convolution's sum.
  int first_filter;  ///< In the bundle.
  int first_stage;
  int stages;

  NG_DEVICE GradientShare(const GradientJob& job, int tile_filters) {
    const auto block = static_cast<int>(blockIdx.x);
    first_chunk = block % job.column_tiles * kInputPanels * kStepChunks;
    first_filter = block / job.column_tiles % job.filter_tiles * tile_filters;
    bundle = block / (job.column_tiles * job.filter_tiles) % job.op.groups;
    split = block / (job.column_tiles * job.filter_tiles * job.op.groups);
    const std::int64_t all = ceil_div(job.rows, kPositions);
    first_stage = static_cast<int>(all * split / job.splits);
    stages = static_cast<int>(all * (split + 1) / job.splits) - first_stage;
  }
};

/// A thread keeps to one position of each stage, and to one chunk of each panel. What does not exist is zero.
template <class T, int kDeltaPanels>
class PanelLoader {
 public:
  NG_DEVICE PanelLoader(const GradientJob& job, const GradientShare& share)
      : job_(job),
        row_(share.first_stage * kPositions + thread_index() / kStepChunks),
        filter_(share.bundle * job.group_filters + share.first_filter + thread_index() % kStepChunks * kChunk),
        filters_end_(min((share.bundle + 1) * job.group_filters, job.output.shape.channels)) {
#pragma unroll
    for (int i = 0; i < kInputPanels; ++i) {
      const int chunk = share.first_chunk + i * kStepChunks + thread_index() % kStepChunks;
      const SumOrder::Term term = job.order.term(chunk);
      const int channel = share.bundle * job.bundle_channels + term.chunk * kChunk;
      const bool exists = chunk < job.order.chunks && channel < job.input.shape.channels;
      downs_[i] = exists ? term.row * job.op.dilation : kFarOutside;
      rights_[i] = term.column * job.op.dilation;
      offsets_[i] = exists ? (downs_[i] * job.input.shape.width + rights_[i]) * job.input.pixel_stride + channel : 0;
    }
  }

  /// The stages come one after another.
  NG_DEVICE void start_next(std::byte* stage) {
    const bool exists = row_ < job_.rows;
    const int row = min(row_, job_.rows - 1);
    const Window window = window_at(job_, row, false);
    const T* corner = job_.input.at<const T>(window.image, window.top * job_.input.shape.width + window.left, 0);
    std::byte* to = stage + swizzled(thread_index() / kStepChunks, thread_index() % kStepChunks);
#pragma unroll
    for (int i = 0; i < kInputPanels; ++i) {
      copies_.start(i, to + i * kPanelBytes, corner + offsets_[i],
                    exists && is_inside(job_.input.shape, window.top + downs_[i], window.left + rights_[i]));
    }
#pragma unroll
    for (int i = 0; i < kDeltaPanels; ++i) {
      const int filter = filter_ + i * kStepChunks * kChunk;
      copies_.start(kInputPanels + i, to + (kInputPanels + i) * kPanelBytes, job_.output.at<const T>(0, row, filter),
                    exists && filter < filters_end_);
    }
    row_ += kPositions;
  }

  NG_DEVICE void land() { copies_.land(); }

 private:
  static constexpr int kChunk = kChunkBytes / sizeof(T);
  static constexpr int kFarOutside = -(1 << 30);

  const GradientJob& job_;
  int row_;
  int filter_;
  int filters_end_;
  int downs_[kInputPanels];
  int rights_[kInputPanels];
  int offsets_[kInputPanels];
  Copies<kInputPanels + kDeltaPanels> copies_;
};

// Three ways to sum a tile. `add` takes a stage, and `for_each` gives (column, filter, sum).

struct InThreads {
  /// The stages that are still being read when `add` has returned.
  static constexpr int kLag = 0;

  static NG_DEVICE void publish_stage() {}
  NG_DEVICE void settle() {}
};

/// Each thread has two chunks of the input and one of the delta.
class FloatSums : public InThreads {
 public:
  using Element = float;
  static constexpr int kDeltaPanels = 2;

  NG_DEVICE void add(const std::byte* stage) {
#pragma unroll 8
    for (int position = 0; position < kPositions; ++position) {
      const auto chunk = [&](int index) {
        return *reinterpret_cast<const float4*>(stage + index / kStepChunks * kPanelBytes +
                                                swizzled(position, index % kStepChunks));
      };
      const Block inputs = Block::join(chunk(2 * down()), chunk(2 * down() + 1));
      const float4 deltas = chunk(kInputPanels * kStepChunks + across());
      const float factors[] = {deltas.x, deltas.y, deltas.z, deltas.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) sums_[j] = sums_[j] + inputs * Block::all(factors[j]);
    }
  }

  template <class Visit>
  NG_DEVICE void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < 4 * kBlock; ++i)
      visit(down() * kBlock + i % kBlock, across() * 4 + i / kBlock, sums_[i / kBlock][i % kBlock]);
  }

 private:
  static NG_DEVICE int across() { return thread_index() % 16; }
  static NG_DEVICE int down() { return thread_index() / 16; }

  Block sums_[4] = {};
};

/// An mma instruction's 16x8 result.
template <class Visit>
NG_DEVICE void visit_fragment(int column, int filter, const float* fragment, const Visit& visit) {
  const int lane = thread_index() % kWarp;
#pragma unroll
  for (int i = 0; i < 4; ++i) visit(column + lane / 4 + i / 2 * 8, filter + lane % 4 * 2 + i % 2, fragment[i]);
}

/// Each warp has one panel of the input, and half of the filters.
template <int kPanels>
class WarpSums : public InThreads {
 public:
  using Element = Bfloat16;
  static constexpr int kDeltaPanels = kPanels;

  NG_DEVICE void add(const std::byte* stage) {
    const int lane = thread_index() % kWarp;
#pragma unroll
    for (int first = 0; first < kPositions; first += 16) {
      uint4 inputs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        inputs[i] = load_matrices<true>(stage + panel() * kPanelBytes +
                                        swizzled(first + lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
      }
#pragma unroll
      for (int j = 0; j < kFragments; j += 2) {
        const int chunk = first_fragment() + j + lane / 16;
        const uint4 deltas = load_matrices<true>(stage + (kInputPanels + chunk / kStepChunks) * kPanelBytes +
                                                 swizzled(first + lane % 16, chunk % kStepChunks));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          multiply_fragments<Element>(sums_[i][j], inputs[i], make_uint2(deltas.x, deltas.y));
          multiply_fragments<Element>(sums_[i][j + 1], inputs[i], make_uint2(deltas.z, deltas.w));
        }
      }
    }
  }

  template <class Visit>
  NG_DEVICE void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < kFragments; ++j)
        visit_fragment(panel() * 64 + i * 16, (first_fragment() + j) * 8, sums_[i][j], visit);
    }
  }

 private:
  static constexpr int kFragments = kPanels * kStepChunks / 2;

  static NG_DEVICE int panel() { return thread_index() / kWarp / 2; }
  static NG_DEVICE int first_fragment() { return thread_index() / kWarp % 2 * kFragments; }

  float sums_[4][kFragments][4] = {};
};

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

/// Each group of four warps has two panels of the input, and all filters.
template <int kPanels>
class HopperSums {
 public:
  using Element = Bfloat16;
  static constexpr int kDeltaPanels = kPanels;
  static constexpr int kLag = 1;

  static NG_DEVICE void publish_stage() { publish_shared_memory(); }

  NG_DEVICE void add(const std::byte* stage) {
    const auto panel = [&](int index, int first_position) {
      return describe_matrix(shared_address(stage) + index * kPanelBytes + first_position * kStepBytes, kStepBytes,
                             kPanelBytes);
    };
    start_multiplying([&] {
#pragma unroll
      for (int i = 0; i < 2 * kPositions / 16; ++i)
        sums_[i % 2].add(panel(first_panel_ + i % 2, i / 2 * 16), panel(kInputPanels, i / 2 * 16));
    });
  }

  NG_DEVICE void settle() { await_multiplying<kLag>(); }

  template <class Visit>
  NG_DEVICE void for_each(const Visit& visit) {
    await_multiplying<0>();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      sums_[i].pin();
#pragma unroll
      for (int j = 0; j < kPanels * kStepChunks; ++j)
        visit_fragment((first_panel_ + i) * 64 + thread_index() / kWarp % 4 * 16, j * 8, sums_[i].fragment(j), visit);
    }
  }

 private:
  // The shuffle tells the compiler that the warp agrees.
  int first_panel_ = __shfl_sync(kAllLanes, thread_index() / (4 * kWarp) * 2, 0);
  WarpGroupSums<Element, kPanels * 64, true> sums_[2];
};

#endif

/// All threads both copy and multiply, with the copies some stages ahead.
template <class Sums>
NG_DEVICE void sum_share(const GradientJob& job) {
  using T = typename Sums::Element;
  constexpr int kChunk = kChunkBytes / sizeof(T);
  extern __shared__ __align__(1024) std::byte ring[];
  const auto stage = [&](int index) { return ring + index * GradientTile{Sums::kDeltaPanels}.stage_bytes(); };
  const auto after = [&](int index) { return index + 1 == job.stages ? 0 : index + 1; };
  const GradientShare share(job, Sums::kDeltaPanels * kStepChunks * kChunk);
  PanelLoader<T, Sums::kDeltaPanels> loader(job, share);
  const int ahead = job.stages - 1 - Sums::kLag;

  await_inputs();
#pragma unroll 1
  for (int i = 0; i < ahead; ++i) {
    if (i < share.stages) {
      loader.start_next(stage(i));
      loader.land();
    }
    commit_copies();
  }

  Sums sums;
#pragma unroll 1
  for (int i = 0, current = 0, vacant = ahead; i < share.stages;
       ++i, current = after(current), vacant = after(vacant)) {
    await_copies(ahead - 1);
    Sums::publish_stage();
    __syncthreads();
    const bool more = i + ahead < share.stages;
    if (Sums::kLag > 0) sums.add(stage(current));
    if (more) loader.start_next(stage(vacant));
    commit_copies();
    if (Sums::kLag == 0) sums.add(stage(current));
    if (more) loader.land();
    sums.settle();
  }
  admit_next_kernel();

  const int length = job.order.chunks * kChunk;
  const int first_column = share.first_chunk * kChunk;
  const int first_filter = (share.split * job.op.groups + share.bundle) * job.group_filters + share.first_filter;
  float* corner = job.partial_sums + std::int64_t{first_filter} * length + first_column;
  sums.for_each([&](int column, int filter, float sum) {
    if (first_column + column < length && share.first_filter + filter < job.group_filters)
      corner[std::int64_t{filter} * length + column] = sum;
  });
}

template <class Sums>
__global__ void __launch_bounds__(kThreads, GradientTile{Sums::kDeltaPanels}.blocks(sizeof(typename Sums::Element)))
    gradient_kernel(NG_JOB GradientJob job) {
  if (!kHasType<typename Sums::Element>) __trap();
  sum_share<Sums>(job);
}

template <int kPanels>
__global__ void __launch_bounds__(kThreads, GradientTile{kPanels}.blocks(sizeof(Bfloat16)))
    hopper_gradient_kernel([[maybe_unused]] NG_JOB GradientJob job) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  sum_share<HopperSums<kPanels>>(job);
#else
  __trap();  // The marker has told the host not to come here.
#endif
}

/// A thread has one weight.
template <class T>
__global__ void __launch_bounds__(kThreads) add_gradient_kernel(NG_JOB GradientJob job) {
  constexpr int kChunk = kChunkBytes / sizeof(T);
  begin_kernel();
  const auto [rest, tap] = job.taps.divide(index_in_grid());
  const auto [filter, own_channel] = job.own_channels.divide(rest);
  if (filter >= job.op.filters) return;
  const int channel =
      job.own_filters.divide(filter).quotient % job.joined_groups * job.own_channels.value() + own_channel;
  const std::int64_t length = job.order.chunks * kChunk;
  const float* parts =
      job.partial_sums + filter * length + (job.order.chunk_of(tap, channel / kChunk) * kChunk + channel % kChunk);
  float sum = 0;
#pragma unroll 8
  for (int split = 0; split < job.splits; ++split) sum += parts[split * length * padded_filters(job)];
  job.kernel_delta[index_in_grid()] += sum;
}

auto* choose_kernel(ElementType type, const GradientJob& job) {
  if (type == ElementType::float32) return gradient_kernel<FloatSums>;
  if (job.tile.delta_panels == 1) return job.hopper ? hopper_gradient_kernel<1> : gradient_kernel<WarpSums<1>>;
  return job.hopper ? hopper_gradient_kernel<2> : gradient_kernel<WarpSums<2>>;
}

}  // namespace

void launch_weight_gradient(const Stream& stream, ElementType type, const GradientJob& job) {
  stream.launch(choose_kernel(type, job),
                {.blocks = dim3(job.tiles() * job.splits),
                 .threads = kThreads,
                 .shared_bytes = static_cast<std::size_t>(job.stages) * job.tile.stage_bytes()},
                job);
  const int weights = job.op.filters * job.own_channels.value() * job.taps.value();
  const Grid grid{.blocks = dim3(ceil_div(weights, kThreads)), .threads = kThreads};
  with_training_type(type, [&](auto element) { stream.launch(add_gradient_kernel<decltype(element)>, grid, job); });
}

}  // namespace nightglass::cuda
