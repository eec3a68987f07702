#include "backend/cuda/kernels/weight_gradient.h"

#include "backend/cuda/kernels/copies.cuh"
#include "backend/cuda/kernels/gradient_share.cuh"
#include "backend/cuda/kernels/mma.cuh"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = GradientTile::kThreads;
constexpr int kPositions = GradientTile::kPositions;
constexpr int kPanelBytes = GradientTile::kPanelBytes;
constexpr int kInputPanels = GradientTile::kInputPanels;

struct TiledJob : GradientJob {
  GradientTile tile;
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
      const int chunk = (share.column_tile * kInputPanels + i) * kStepChunks + thread_index() % kStepChunks;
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

// Two ways to sum a tile. `add` takes a stage, and `for_each` gives (column, filter, sum).

/// Each thread has two chunks of the input and one of the delta.
class FloatSums {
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

/// Each warp has one panel of the input, and half of the filters.
template <int kPanels>
class WarpSums {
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

/// All threads both copy and multiply, with the copies some stages ahead.
template <class Sums>
__global__ void __launch_bounds__(kThreads, GradientTile{Sums::kDeltaPanels}.blocks(sizeof(typename Sums::Element)))
    gradient_kernel(NG_JOB TiledJob job) {
  using T = typename Sums::Element;
  if (!kHasType<T>) __trap();
  constexpr int kPanelColumns = kStepBytes / sizeof(T);
  extern __shared__ __align__(1024) std::byte ring[];
  const auto stage = [&](int index) { return ring + index * GradientTile{Sums::kDeltaPanels}.stage_bytes(); };
  const auto after = [&](int index) { return index + 1 == job.tile.stages ? 0 : index + 1; };
  const GradientShare share(job, Sums::kDeltaPanels * kPanelColumns, ceil_div(job.rows, kPositions));
  PanelLoader<T, Sums::kDeltaPanels> loader(job, share);
  const int ahead = job.tile.stages - 1;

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
    __syncthreads();
    const bool more = i + ahead < share.stages;
    if (more) loader.start_next(stage(vacant));
    commit_copies();
    sums.add(stage(current));
    if (more) loader.land();
  }
  admit_next_kernel();
  sums.for_each(share.writer(job, share.column_tile * kInputPanels * kPanelColumns, job.columns()));
}

/// An item is one tap of a few channels of a filter.
struct TotalsJob : GradientJob {
  float* delta;
  int items;
  int sharer_shift;  ///< So many lanes, as a power of two, take turns at an item's splits.
  Divisor taps;
  Divisor filter_items;  ///< For each tap.
  Divisor own_filters;   ///< Of one of the convolution's own groups.
  Divisor chunk;
};

template <int kChannels>
__global__ void __launch_bounds__(kThreads) gradient_totals_kernel(NG_JOB TotalsJob job) {
  struct alignas(kChannels * sizeof(float)) Item {
    float values[kChannels];
  };
  const int sharers = 1 << job.sharer_shift;
  const int sharer = thread_index() & (sharers - 1);
  const int item = index_in_grid() >> job.sharer_shift;
  const auto [rest, tap] = job.taps.divide(min(item, job.items - 1));
  const auto [filter, own_item] = job.filter_items.divide(rest);
  const int group = job.joined_groups == 1 ? 0 : job.own_filters.divide(filter).quotient % job.joined_groups;
  const auto [chunk, within] = job.chunk.divide((group * job.filter_items.value() + own_item) * kChannels);
  const std::int64_t length = job.columns();
  const float* parts =
      job.partial_sums + filter * length + job.order.chunk_of(tap, chunk) * job.chunk_channels + within;
  begin_kernel();

  Item total{};
#pragma unroll 4
  for (int split = sharer; split < job.splits; split += sharers) {
    const Item part = *reinterpret_cast<const Item*>(parts + split * length * padded_filters(job));
#pragma unroll
    for (int i = 0; i < kChannels; ++i) total.values[i] += part.values[i];
  }
  for (int apart = sharers / 2; apart > 0; apart /= 2) {
#pragma unroll
    for (float& value : total.values) value += __shfl_xor_sync(kAllLanes, value, apart);
  }
  if (sharer > 0 || item >= job.items) return;
  float* weights = job.delta + rest * kChannels * job.taps.value() + tap;
#pragma unroll
  for (int i = 0; i < kChannels; ++i) total.values[i] += weights[i * job.taps.value()];
#pragma unroll
  for (int i = 0; i < kChannels; ++i) weights[i * job.taps.value()] = total.values[i];
}

}  // namespace

void launch_tiled_gradient(const Stream& stream, ElementType type, const GradientJob& job, const GradientTile& tile) {
  stream.launch(type == ElementType::float32 ? gradient_kernel<FloatSums>
                : tile.delta_panels == 1     ? gradient_kernel<WarpSums<1>>
                                             : gradient_kernel<WarpSums<2>>,
                {.blocks = dim3(job.tiles() * job.splits),
                 .threads = kThreads,
                 .shared_bytes = static_cast<std::size_t>(tile.stages) * tile.stage_bytes()},
                {job, tile});
}

void launch_gradient_totals(const Stream& stream, const GradientJob& job, const ops::Convolution& op, float* delta) {
  constexpr int kEnoughThreads = 1 << 16;
  const int channels = job.input.shape.channels / op.groups;
  const int filter_items = channels % 4 == 0 ? channels / 4 : channels;
  const int taps = op.size.width * op.size.height;
  const int items = op.filters * filter_items * taps;
  int shift = 0;
  while (items << shift < kEnoughThreads && 2 << shift <= std::min(job.splits, kWarp)) ++shift;
  stream.launch(filter_items < channels ? gradient_totals_kernel<4> : gradient_totals_kernel<1>,
                {.blocks = dim3(ceil_div(items << shift, kThreads)), .threads = kThreads},
                {job, delta, items, shift, Divisor(taps), Divisor(filter_items), Divisor(op.filters / op.groups),
                 Divisor(job.chunk_channels)});
}

}  // namespace nightglass::cuda
