// The 16-bit GEMM on Hopper. One thread drives the copy engine (TMA), which gathers the windows by itself, and the
// others only wait for stages and hand them to the tensor cores.

#include <cuda.h>

#include "backend/cuda/kernels/build.h"
#include "backend/cuda/kernels/convolution.h"
#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/gemm.cuh"
#include "backend/cuda/tensor_maps.h"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "backend/cuda/kernels/hopper.cuh"
#endif

namespace nightglass::cuda {
namespace {

struct HopperJob {
  CUtensorMap input;
  CUtensorMap weights;
  GemmJob gemm;
  int run_bytes;       ///< Of one copy of a tap: a step, or half of one.
  int barrier_offset;  ///< In shared memory.
};

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

constexpr int kMarkerThreads = kHopperMarkerThreads;

/// A place in the ring of stages.
template <int kStageBytes>
class Cursor {
 public:
  NG_DEVICE Cursor(const HopperJob& job, const std::byte* ring)
      : ring_(shared_address(ring)), barriers_(ring_ + job.barrier_offset), stages_(job.gemm.stages) {}

  NG_DEVICE int offset() const { return index_ * kStageBytes; }
  NG_DEVICE unsigned stage() const { return ring_ + offset(); }
  NG_DEVICE Barrier filled() const { return {barriers_ + index_ * kBarrierBytes}; }
  NG_DEVICE Barrier emptied() const { return {barriers_ + (kMaxStages + index_) * kBarrierBytes}; }
  /// Flips with each turn of the ring.
  NG_DEVICE int phase() const { return phase_; }

  NG_DEVICE void advance() {
    if (++index_ < stages_) return;
    index_ = 0;
    phase_ ^= 1;
  }

 private:
  static constexpr unsigned kBarrierBytes = sizeof(std::uint64_t);

  unsigned ring_;
  unsigned barriers_;
  int stages_;
  int index_ = 0;
  int phase_ = 0;
};

template <int kRows, int kColumns>
class Producer {
 public:
  using Place = Cursor<Tile{kRows, kColumns}.stage_bytes()>;

  NG_DEVICE Producer(const HopperJob& job, const Share& share, const std::byte* ring)
      : job_(job), share_(share), start_(job, ring), first_turn_(min(job.gemm.stages, share.steps)) {}

  /// Sets up the barriers, and fetches the weights of the ring's first turn.
  NG_DEVICE void prepare() const {
    prefetch_map(job_.weights);
    prefetch_map(job_.input);
    Place place = start_;
#pragma unroll 1
    for (int step = 0; step < first_turn_; ++step, place.advance()) {
      place.filled().initialize(1);
      place.emptied().initialize(Tile{kRows, kColumns}.threads() / kWarp);
    }
    publish_shared_memory();
    place = start_;
#pragma unroll 1
    for (int step = 0; step < first_turn_; ++step, place.advance()) fetch_weights(step, place);
  }

  NG_DEVICE void run() const {
    const GemmJob& job = job_.gemm;
    const Window first = window_at(job, share_.first_row, false);
    SumOrder::Term term = job.order.term(share_.first_step * kStepChunks);
    const auto fetch_run = [&](unsigned to, Barrier filled) {
      copy_tap(to, job_.input, first, term.row * job.op.dilation, term.column * job.op.dilation,
               share_.first_channel + term.chunk * kBlock, filled);
      if (++term.column < job.op.size.width) return;
      term.column = 0;
      if (++term.row < job.op.size.height) return;
      term.row = 0;
      term.chunk += job_.run_bytes / kChunkBytes;
    };
    await_inputs();
    Place place = start_;
#pragma unroll 1
    for (int step = 0; step < share_.steps; ++step, place.advance()) {
      if (step >= first_turn_) {
        place.emptied().await(place.phase() ^ 1);
        fetch_weights(step, place);
      }
      fetch_run(place.stage(), place.filled());
      if (job_.run_bytes < kStepBytes) fetch_run(place.stage() + kRows * kStepBytes / 2, place.filled());
    }
  }

 private:
  NG_DEVICE void fetch_weights(int step, const Place& place) const {
    place.filled().arrive_expecting(Tile{kRows, kColumns}.stage_bytes());
    copy_matrix(place.stage() + kRows * kStepBytes, job_.weights, (share_.first_step + step) * kStepChunks * kBlock,
                share_.first_filter, place.filled());
  }

  const HopperJob& job_;
  Share share_;
  Place start_;
  int first_turn_;
};

/// Each group of four warps has 64 rows.
template <class T, int kColumns>
class WarpGroupMma {
 public:
  /// Starts on a step whose input is in two halves, and returns when the step before it is done.
  NG_DEVICE void add(std::uint64_t first_half, std::uint64_t second_half, std::uint64_t weights) {
    start_multiplying([&] {
      sums_.add(first_half, weights);
      sums_.add(first_half + 2, weights + 2);
      sums_.add(second_half, weights + 4);
      sums_.add(second_half + 2, weights + 6);
    });
    await_multiplying<1>();
  }

  NG_DEVICE void finish() {
    await_multiplying<0>();
    sums_.pin();
  }

  NG_DEVICE void spill(const SharedSums<kColumns>& sums) const {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) sums.put_fragment(thread_index() / kWarp * 16, j * 8, sums_.fragment(j));
  }

 private:
  WarpGroupSums<T, kColumns> sums_;
};

template <class T, int kRows, int kColumns>
NG_DEVICE void consume(const HopperJob& job, const Share& share, std::byte* ring, int warp) {
  const TileWriter<T, kRows, kColumns> writer(job.gemm, share, ring);
  const unsigned rows = shared_address(ring) + warp / 4 * 64 * job.run_bytes;
  const int to_second_half = job.run_bytes == kStepBytes ? kStepBytes / 2 : kRows * kStepBytes / 2;
  const std::uint64_t first_half = describe_matrix(rows, job.run_bytes);
  const std::uint64_t second_half = describe_matrix(rows + to_second_half, job.run_bytes);
  const std::uint64_t weights = describe_matrix(shared_address(ring) + kRows * kStepBytes, kStepBytes);
  await_inputs();
  admit_next_kernel();

  WarpGroupMma<T, kColumns> mma;
  typename Producer<kRows, kColumns>::Place place(job, ring);
  Barrier previous{};
#pragma unroll 1
  for (int step = 0; step < share.steps; ++step, place.advance()) {
    place.filled().await(place.phase());
    const unsigned chunks = place.offset() / kChunkBytes;
    mma.add(first_half + chunks, second_half + chunks, weights + chunks);
    if (step > 0 && thread_index() % kWarp == 0) previous.arrive();
    previous = place.emptied();
  }
  mma.finish();
  writer.write_from(mma);
}

template <class T, int kRows, int kColumns>
NG_DEVICE void run_block(const HopperJob& job) {
  extern __shared__ __align__(1024) std::byte ring[];
  constexpr Tile kTile{kRows, kColumns};
  const Share share = share_of_block(job.gemm, kTile);
  // The shuffle tells the compiler that the warp agrees.
  const int warp = __shfl_sync(kAllLanes, thread_index() / kWarp, 0);
  const bool produces = warp == kTile.threads() / kWarp;
  const Producer<kRows, kColumns> producer(job, share, ring);
  if (produces && is_elected()) producer.prepare();
  __syncthreads();
  if (!produces) {
    consume<T, kRows, kColumns>(job, share, ring, warp);
  } else if (is_elected()) {
    producer.run();
  }
}

#else

constexpr int kMarkerThreads = 2 * kHopperMarkerThreads;

template <class T, int kRows, int kColumns>
NG_DEVICE void run_block(const HopperJob& /*job*/) {
  __trap();  // The marker has told the host not to come here.
}

#endif

template <class T, int kRows, int kColumns>
__global__ void __launch_bounds__(2 * kRows + kWarp, Tile{kRows, kColumns}.hopper_blocks())
    hopper_gemm_kernel(NG_JOB HopperJob job) {
  run_block<T, kRows, kColumns>(job);
}

__global__ void __launch_bounds__(kMarkerThreads) marker() {}

}  // namespace

void launch_hopper_gemm(const Stream& stream, ElementType type, const ConvolutionJob& job, const Tiling& tiling) {
  const GemmJob gemm(job, tiling);
  Grid grid = gemm.grid(type, tiling);
  const HopperJob whole{.input = map_windows(stream.gpu(), job, tiling.tile.rows),
                        .weights = map_weights(stream.gpu(), job, tiling.tile.columns),
                        .gemm = gemm,
                        .run_bytes = hopper_run_bytes(job),
                        .barrier_offset = static_cast<int>(grid.shared_bytes - Tiling::kBarrierBytes)};
  grid.threads += kWarp;
  with_tile<kHopperTiles>(tiling.tile, [&](auto rows, auto columns) {
    constexpr Tile kTile{decltype(rows)::value, decltype(columns)::value};
    stream.launch(type == ElementType::float16 ? hopper_gemm_kernel<__half, kTile.rows, kTile.columns>
                                               : hopper_gemm_kernel<Bfloat16, kTile.rows, kTile.columns>,
                  grid, whole);
  });
}

int oldest_architecture() {
  return std::min({__CUDA_ARCH_LIST__}) / 10;
}

const void* marker_kernel() {
  return reinterpret_cast<const void*>(marker);
}

}  // namespace nightglass::cuda
