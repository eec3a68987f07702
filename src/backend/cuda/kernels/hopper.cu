// The GEMM on Hopper. In a block's first warp group, single threads drive the copy engine (TMA), which gathers the
// windows by itself. The other groups wait for stages, and hand them to the tensor cores.

#include "backend/cuda/kernels/build.h"
#include "backend/cuda/kernels/gemm.cuh"
#include "backend/cuda/kernels/hopper_job.h"
#include "backend/cuda/tensor_maps.h"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "backend/cuda/kernels/hopper_epilogue.cuh"
#endif

namespace nightglass::cuda {
namespace {

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

constexpr int kMarkerThreads = kHopperMarkerThreads;

/// The jobs of the first group's warps. Those before `kWeightWarp` fetch the input of a multiplying group each.
constexpr int kWeightWarp = 2;
constexpr int kSpareWarp = 3;

/// It needs nothing of the kernel in front, so the ring is full by the time that one ends.
NG_DEVICE void fetch_weights(const HopperJob& job, const BlockShare& share) {
  Cursor place(job.weight_ring, shared_origin());
  const int first = share.first_load * job.strips.load_steps;
  const int end = first + share.loads * job.strips.load_steps;
  bool is_needed = true;
  share.for_each_tile(job, 0, [&](int /*tile*/) {
#pragma unroll 1
    for (int step = first; step < end && is_needed; place.advance()) {
      place.await_emptied();
      place.filled().arrive_expecting(job.weight_ring.stage_chunks * kChunkBytes);
#pragma unroll 1
      for (int i = 0; i < job.tiling.round_steps; ++i, ++step) {
        copy_weights(place.stage() + i * job.tiling.tile.columns * kStepBytes, job.weight_map, step,
                     share.first_filter / kPanelColumns, place.filled());
      }
    }
    is_needed = !job.keeps_weights;
  });
}

template <int kRows>
NG_DEVICE void fetch_im2col(const HopperJob& job, const BlockShare& share, int warp_group) {
  Cursor place(job.input_rings[warp_group], shared_origin());
  const SumOrder::Term first_term = job.order.term(share.first_load * job.strips.load_steps * kStepChunks);
  const int run_bytes = job.strips.run_bytes;
  const int round_bytes = job.strips.load_steps * kStepBytes;
  share.for_each_tile(job, warp_group, [&](int tile) {
    const Window first = window_at(job, tile * kRows, false);
    SumOrder::Term term = first_term;
    await_own_inputs(job);
#pragma unroll 1
    for (int load = 0; load < share.loads; ++load, place.advance()) {
      place.await_emptied();
      place.filled().arrive_expecting(kRows * round_bytes);
#pragma unroll 1
      for (int done = 0; done < round_bytes; done += run_bytes) {
        copy_tap(place.stage() + done * kRows, job.input_map, first, term.row * job.op.dilation,
                 term.column * job.op.dilation, share.first_byte + term.chunk * kChunkBytes, place.filled());
        if (++term.column < job.op.size.width) continue;
        term.column = 0;
        if (++term.row < job.op.size.height) continue;
        term.row = 0;
        term.chunk += run_bytes / kChunkBytes;
      }
    }
  });
}

/// Or spans.
template <int kStrips>
NG_DEVICE void fetch_patches(const HopperJob& job, const BlockShare& share, int warp_group) {
  const bool is_span = kStrips == 1 && job.tiling.gather == Gather::spans;
  Cursor place(job.input_rings[warp_group], shared_origin());
  share.for_each_tile(job, warp_group, [&](int tile) {
    Window corners[kStrips];
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      const Window first = is_span ? place_at(job, tile * kStripRows) : patch_at(job, tile * kStrips + i);
      corners[i] = {first.image, first.top - job.op.padding, first.left - job.op.padding};
    }
    await_own_inputs(job);
#pragma unroll 1
    for (int load = share.first_load; load < share.first_load + share.loads; ++load, place.advance()) {
      place.await_emptied();
      place.filled().arrive_expecting(kStrips * job.strips.copy_bytes);
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        const unsigned to = place.stage() + i * job.strips.load_bytes;
        const int channel = share.first_byte + load * kStepBytes;
        if (is_span) {
          copy_tap(to, job.input_map, corners[i], 0, 0, channel, place.filled());
        } else {
          copy_patch(to, job.input_map, corners[i], channel, place.filled());
        }
      }
    }
  });
}

template <int kRows>
NG_DEVICE void produce(const HopperJob& job, const BlockShare& share, int warp) {
  if (warp == kSpareWarp) return prepare_next_kernel(job);
  if (warp == kWeightWarp) return fetch_weights(job, share);
  if (warp >= job.tiling.warp_groups) return;
  if (job.tiling.gather == Gather::im2col) return fetch_im2col<kRows>(job, share, warp);
  fetch_patches<kRows / kStripRows>(job, share, warp);
}

/// A warp group's way through its stages.
template <class T, int kRows, int kColumns>
class Consumer {
 public:
  using Sums = WarpGroupSums<T, kColumns>[kRows / kStripRows];

  NG_DEVICE Consumer(const HopperJob& job, const BlockShare& share, int warp_group, unsigned origin)
      : job_(job),
        loads_(kept(share.loads)),
        weights_(job.weight_ring, origin),
        inputs_(job.input_rings[warp_group], origin),
        input_form_(kept(matrix_form(job.strips.run_bytes, job.group_rows))),
        is_refilled_(kept(job.keeps_weights ? 0 : 1)),
        head_start_(warp_group == 0 ? job.tiling.lag : 0) {
    if (warp_group > 0 && job.tiling.lag > 0) asm volatile("bar.sync 1, %0;" ::"n"(2 * kGroupThreads) : "memory");
  }

  /// A round is started before the one in front of it is done, and its stages are released.
  NG_DEVICE void multiply(Sums& sums) {
    Barrier used_weights{};
    Barrier used_inputs{};
#pragma unroll 1
    for (int load = 0; load < loads_; ++load, inputs_.advance()) {
      inputs_.await_filled();
      const unsigned inputs = inputs_.stage_chunk();
      int step = 0;
#pragma unroll 1
      do {
        unsigned weights = weights_.stage_chunk();
        const int end = step + job_.tiling.round_steps;
        weights_.await_filled();
        start_step(sums, inputs, step++, weights);
        await_multiplying<1>();
        release(used_weights, used_inputs);
#pragma unroll 1
        while (step < end) start_step(sums, inputs, step++, weights += kStepChunks * kColumns);
        used_weights = {is_refilled_ != 0 ? weights_.emptied().address : 0};
        used_inputs = {};
        weights_.advance(is_refilled_);
        if (is_large(Tile{kRows, kColumns}) && head_start_ > 0 && --head_start_ == 0)
          asm volatile("bar.arrive 1, %0;" ::"n"(2 * kGroupThreads) : "memory");
      } while (step < job_.strips.load_steps);
      used_inputs = inputs_.emptied();
    }
    await_multiplying<0>();
#pragma unroll
    for (auto& strip : sums) strip.pin();
    release(used_weights, used_inputs);
  }

  /// For a turn in which only the other group has a tile.
  NG_DEVICE void pass() {
#pragma unroll 1
    for (int round = 0; round < loads_ * job_.load_rounds * is_refilled_; ++round, weights_.advance()) {
      weights_.await_filled();
      __syncwarp();
      release(weights_.emptied(), {});
    }
  }

 private:
  /// Two lanes tell the two barriers, unless they are null.
  static NG_DEVICE void release(Barrier weights, Barrier inputs) {
    const int lane = thread_index() % kWarp;
    const Barrier own = lane == 0 ? weights : inputs;
    if (lane < 2 && own.address != 0) own.arrive();
  }

  NG_DEVICE void start_step(Sums& sums, unsigned inputs, int step, unsigned weights) const {
    constexpr int kStrips = kRows / kStripRows;
    start_multiplying([&] {
#pragma unroll
      for (int i = 0; i < 4 * kStrips; ++i) {
        const unsigned chunk = inputs + i % kStrips * job_.strip_chunks + job_.slices[step][i / kStrips];
        sums[i % kStrips].add(matrix_at(input_form_, chunk),
                              matrix_at(matrix_form(kStepBytes), weights + 2 * (i / kStrips)));
      }
    });
  }

  const HopperJob& job_;
  int loads_;
  Cursor weights_;
  Cursor inputs_;
  unsigned input_form_;
  int is_refilled_;
  int head_start_;
};

template <class T, int kRows, int kColumns>
NG_DEVICE void consume(const HopperJob& job, BlockShare share, int warp_group, int warp) {
  share.first_filter = kept(share.first_filter);
  share.filters = kept(share.filters);
  share.split = kept(share.split);
  asm volatile("bar.sync 2, %0;" ::"r"(job.tiling.warp_groups * kGroupThreads) : "memory");
  if (job.splits.value() > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
  const unsigned origin = kept(shared_origin());
  Consumer<T, kRows, kColumns> consumer(job, share, warp_group, origin);
  if (std::is_same_v<T, Bfloat16> && job.moments != nullptr && finishes_rows(job, share, warp)) {
    await_own_inputs(job);
    Moments(job, share, warp_group, warp).clear(kColumns / kPanelColumns);
  }
  const bool sits_out = share.for_each_tile(job, warp_group, [&](int index) {
    HopperTile<T, kRows, kColumns> tile(job, share, origin, warp, index);
    tile.prepare_writing();
    consumer.multiply(tile.sums);
    tile.write(warp_group);
  });
  if (sits_out) consumer.pass();
}

/// A thread takes a while over each barrier, so one thread of each of the first eight warps does some.
template <class T, int kColumns>
NG_DEVICE void set_up_barriers(const HopperJob& job, const BlockShare& share, int warp) {
  constexpr int kReaders = kGroupThreads / kWarp;
  const HopperTiling& tiling = job.tiling;
  if (warp >= 2 * kReaders || !is_elected()) return;
  if (warp == 0) prefetch_map(job.input_map);
  if (warp == kWeightWarp) prefetch_map(job.weight_map);
  const unsigned origin = shared_origin();
#pragma unroll 1
  for (int stage = warp; stage < tiling.weight_stages + tiling.warp_groups * tiling.input_stages;
       stage += 2 * kReaders) {
    const unsigned filled = origin + job.weight_ring.barriers + stage * 2 * Barrier::kBytes;
    Barrier{filled}.initialize(1);
    Barrier{filled + Barrier::kBytes}.initialize(stage < tiling.weight_stages ? tiling.warp_groups * kReaders
                                                                              : kReaders);
  }
  if (job.splits.value() > 1 && warp < tiling.warp_groups)
    SplitSums<T, kColumns>{job, share.split, origin, warp, 0}.set_up();
}

template <class T, int kRows, int kColumns>
NG_DEVICE void run_block(const HopperJob& job) {
  using OwnTile = HopperTile<T, kRows, kColumns>;
  constexpr int kFirst = first_registers(Tile{kRows, kColumns});
  constexpr int kKept = is_large(Tile{kRows, kColumns}) ? 40 : 32;
  const BlockShare share(job);
  const unsigned column = thread_index() - kGroupThreads;
  const float2 constants = OwnTile::fetch_constants(job, share, column);
  const int warp = kept(thread_index() / kWarp);
  set_up_barriers<T, kColumns>(job, share, warp);
  publish_barriers();
  __syncthreads();
  if (job.splits.value() > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  if (warp < 4) {
    release_registers<kKept>();
    if (is_elected()) produce<kRows>(job, share, warp);
  } else if (warp >= 4 * (1 + job.tiling.warp_groups)) {
    await_inputs();  // These do no work, but hold registers until all blocks are placed. See `spread_blocks`.
  } else {
    claim_registers<kFirst + (kFirst - kKept) / 2>();
    OwnTile::stage_constants(job, column, constants);
    consume<T, kRows, kColumns>(job, share, (warp >> 2) - 1, warp & 3);
  }
}

#else

constexpr int kMarkerThreads = 2 * kHopperMarkerThreads;

template <class T, int kRows, int kColumns>
NG_DEVICE void run_block(const HopperJob& /*job*/) {
  __trap();  // `marker_kernel` has told the host not to come here.
}

#endif

/// A limit on registers, stated as the threads that would fill a multiprocessor with that many.
NG_PORTABLE constexpr int threads_for(int registers) {
  return Tile::kRegisters / registers / kGroupThreads * kGroupThreads;
}

template <class T, int kRows, int kColumns>
__global__ void __launch_bounds__(threads_for(first_registers(Tile{kRows, kColumns})), 1)
    hopper_gemm_kernel(NG_JOB HopperJob job) {
  run_block<T, kRows, kColumns>(job);
}

__global__ void __launch_bounds__(kMarkerThreads) marker() {}

}  // namespace

void launch_hopper_gemm(const Stream& stream, const HopperConvolution& job, const HopperTiling& tiling) {
  HopperJob whole(job, tiling, stream.gpu().capabilities());
  whole.input_map = map_input(stream.gpu(), job, tiling);
  whole.weight_map = map_weights(stream.gpu(), job, tiling.tile.columns);
  with_tile<kHopperTiles>(tiling.tile, [&](auto rows, auto columns) {
    constexpr Tile kTile{decltype(rows)::value, decltype(columns)::value};
    stream.launch(job.type == ElementType::float16 ? hopper_gemm_kernel<__half, kTile.rows, kTile.columns>
                  : job.type == ElementType::uint8 ? hopper_gemm_kernel<Byte, kTile.rows, kTile.columns>
                                                   : hopper_gemm_kernel<Bfloat16, kTile.rows, kTile.columns>,
                  whole.grid, whole);
  });
}

int oldest_architecture() {
  return std::min({__CUDA_ARCH_LIST__}) / 10;
}

const void* marker_kernel() {
  return reinterpret_cast<const void*>(marker);
}

}  // namespace nightglass::cuda
