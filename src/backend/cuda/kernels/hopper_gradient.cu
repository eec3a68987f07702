// The weight gradient on Hopper. One warp drives the copy engine (TMA), with a lane for each copy of a stage. Three
// warp groups take turns at the tile's panels of input, and each multiplies its own with all of the delta.

#include "backend/cuda/kernels/gradient_share.cuh"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "backend/cuda/kernels/hopper.cuh"
#endif

namespace nightglass::cuda {
namespace {

using Part = HopperGradientTile;

constexpr int kMultiplyingWarps = 4 * Part::kWarpGroups;
/// The copying warp is the first of a group, since only whole groups can hand their registers over.
constexpr int kThreads = (kMultiplyingWarps + 4) * kWarp;

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

struct TileShare : GradientShare {
  int first_column;
  int end_column;

  NG_DEVICE explicit TileShare(const HopperGradientJob& job)
      : GradientShare(job.gradient, job.tile.filters, job.all_stages) {
    const Part& tile = job.tile;
    const int section = column_tile / tile.section_tiles * tile.section_columns;
    first_column = section + column_tile % tile.section_tiles * tile.panels * Part::kPanelColumns;
    end_column = min(first_column + tile.panels * Part::kPanelColumns, section + tile.section_columns);
  }

  NG_DEVICE int panels() const { return ceil_div(end_column - first_column, Part::kPanelColumns); }
};

/// A place in the ring of stages, which the barriers follow.
class Ring {
 public:
  NG_DEVICE explicit Ring(const Part& tile) : stages_(tile.stages), stage_bytes_(tile.stage_bytes()) {}

  static NG_DEVICE unsigned start() {
    extern __shared__ __align__(1024) std::byte ring[];
    return shared_address(ring);
  }

  NG_DEVICE unsigned offset() const { return index_ * stage_bytes_; }
  NG_DEVICE Barrier filled() const { return barrier(index_); }
  NG_DEVICE Barrier emptied() const { return barrier(kMaxStages + index_); }
  /// Flips with each turn.
  NG_DEVICE int phase() const { return phase_; }

  NG_DEVICE void advance() {
    if (++index_ < stages_) return;
    index_ = 0;
    phase_ ^= 1;
  }

 private:
  NG_DEVICE Barrier barrier(unsigned index) const { return {start() + stages_ * stage_bytes_ + index * 8}; }

  int stages_;
  int stage_bytes_;
  int index_ = 0;
  int phase_ = 0;
};

NG_DEVICE Window patch_corner(const HopperGradientJob& job, int patch) {
  const auto [image, rest] = job.image_patches.divide(patch);
  const auto [row, column] = job.row_patches.divide(rest);
  return {image, row * Part::kPatchSide, column * Part::kPatchSide};
}

/// The first lanes have a panel of the delta each, and the next a run of the input.
NG_DEVICE void fetch(const HopperGradientJob& job, const TileShare& share) {
  constexpr int kBytes = sizeof(Bfloat16);
  const GradientJob& gradient = job.gradient;
  const Part& tile = job.tile;
  const bool patches = tile.patch_side > 0;
  const int lane = thread_index() % kWarp;
  const int delta_panels = tile.filters / Part::kPanelColumns;
  const int runs = patches ? 1 : (share.end_column - share.first_column) * kBytes / tile.run_bytes;
  const int run_room = patches ? tile.patch_bytes() : tile.positions * tile.run_bytes;
  const int run = lane - delta_panels;
  const SumOrder::Term term =
      gradient.order.term(share.first_column / kBlock + max(run, 0) * tile.run_bytes / kChunkBytes);
  const int channel = (share.bundle * gradient.bundle_channels + term.chunk * kBlock) * kBytes;
  const int filter = (share.bundle * gradient.group_filters + share.first_filter) * kBytes + lane * kStepBytes;
  const unsigned place = Ring::start() + (run < 0 ? tile.input_bytes() + lane * tile.panel_bytes() : run * run_room);
  const ops::Convolution& op = gradient.op;

  Ring ring(tile);
#pragma unroll 1
  for (int stage = share.first_stage; stage < share.first_stage + share.stages; ++stage, ring.advance()) {
    // Without patches, the delta's map has all positions in one row.
    const Window first = patches ? patch_corner(job, stage) : Window{0, 0, stage * tile.positions};
    const Window window = patches ? Window{first.image, first.top - op.padding, first.left - op.padding}
                                  : window_at(gradient, first.left, false);
    if (lane == 0) {
      ring.emptied().await(ring.phase() ^ 1);
      ring.filled().arrive_expecting(delta_panels * tile.panel_bytes() + runs * run_room);
    }
    __syncwarp();
    const unsigned to = place + ring.offset();
    if (run < 0) {
      copy_patch(to, job.delta_map, first, filter, ring.filled());
    } else if (run < runs && patches) {
      copy_patch(to, job.input_map, window, channel, ring.filled());
    } else if (run < runs) {
      copy_tap(to, job.input_map, window, term.row * op.dilation, term.column * op.dilation, channel, ring.filled());
    }
  }
}

/// In the first stage. A panel of short runs is two of them, which in a patch are two taps of the same pixels.
NG_DEVICE std::uint64_t describe_panel(const HopperGradientJob& job, const TileShare& share, int panel) {
  const Part& tile = job.tile;
  if (tile.patch_side == 0)
    return describe_matrix(Ring::start() + panel * tile.panel_bytes(), tile.run_bytes, tile.positions * tile.run_bytes);
  const int first = (share.first_column + panel * Part::kPanelColumns) / kBlock;
  const auto offset = [&](int chunk) {
    const SumOrder::Term term = job.gradient.order.term(min(chunk, share.end_column / kBlock - 1));
    return (term.row * tile.patch_side + term.column) * job.gradient.op.dilation * tile.run_bytes;
  };
  return describe_matrix(Ring::start() + offset(first), tile.run_bytes, offset(first + kStepChunks / 2) - offset(first),
                         tile.patch_side);
}

/// For a warp group that has kPanels of the tile's.
template <int kFilters, int kPanels>
NG_DEVICE void multiply(const HopperGradientJob& job, const TileShare& share, int group) {
  const Part& tile = job.tile;
  const auto panel = [&](int i) { return group + i * Part::kWarpGroups; };
  std::uint64_t inputs[kPanels];
#pragma unroll
  for (int i = 0; i < kPanels; ++i) inputs[i] = describe_panel(job, share, panel(i));
  const std::uint64_t deltas = describe_matrix(Ring::start() + tile.input_bytes(), kStepBytes, tile.panel_bytes());
  // The chunks from one 16 positions to the next.
  const unsigned input_step = 2 * max(tile.patch_side, Part::kPatchSide) * tile.run_bytes / kChunkBytes;
  constexpr unsigned kDeltaStep = 16 * kStepChunks;

  WarpGroupSums<Bfloat16, kFilters, true> sums[kPanels];
  Ring ring(tile);
  Barrier previous{};
#pragma unroll 1
  for (int stage = 0; stage < share.stages; ++stage, ring.advance()) {
    ring.filled().await(ring.phase());
    const unsigned chunks = ring.offset() / kChunkBytes;
#pragma unroll 1
    for (int first = 0; first < tile.positions / 16; first += 2) {
      start_multiplying([&] {
#pragma unroll
        for (int i = 0; i < 2 * kPanels; ++i) {
          const int step = first + i / kPanels;
          sums[i % kPanels].add(inputs[i % kPanels] + (chunks + step * input_step),
                                deltas + (chunks + step * kDeltaStep));
        }
      });
      await_multiplying<1>();
      if (first == 0 && stage > 0 && thread_index() % kWarp == 0) previous.arrive();
    }
    previous = ring.emptied();
  }
  await_multiplying<0>();
  admit_next_kernel();

  const auto write = share.writer(job.gradient, share.first_column, share.end_column);
#pragma unroll
  for (int i = 0; i < kPanels; ++i) {
    sums[i].pin();
#pragma unroll
    for (int j = 0; j < kFilters / 8; ++j)
      visit_fragment(panel(i) * Part::kPanelColumns + thread_index() / kWarp % 4 * 16, j * 8, sums[i].fragment(j),
                     write);
  }
}

template <int kFilters, int kPanels>
NG_DEVICE void multiply_up_to(const HopperGradientJob& job, const TileShare& share, int group) {
  if (group + (kPanels - 1) * Part::kWarpGroups < share.panels()) return multiply<kFilters, kPanels>(job, share, group);
  if constexpr (kPanels > 1) multiply_up_to<kFilters, kPanels - 1>(job, share, group);
}

template <int kFilters, int kPanels>
NG_DEVICE void run_block(const HopperGradientJob& job) {
  const TileShare share(job);
  // The shuffle tells the compiler that the warp agrees.
  const int warp = __shfl_sync(kAllLanes, thread_index() / kWarp, 0);
  if (thread_index() == 0) {
    Ring ring(job.tile);
    for (int i = 0; i < job.tile.stages; ++i, ring.advance()) {
      ring.filled().initialize(1);
      ring.emptied().initialize(4 * min(share.panels(), Part::kWarpGroups));
    }
    publish_shared_memory();
  }
  __syncthreads();
  await_inputs();
  if (warp >= kMultiplyingWarps) {
    release_registers<32>();
    if (warp == kMultiplyingWarps) fetch(job, share);
  } else {
    claim_registers<160>();
    multiply_up_to<kFilters, kPanels>(job, share, warp / 4);
  }
}

#else

template <int kFilters, int kPanels>
NG_DEVICE void run_block(const HopperGradientJob& /*job*/) {
  __trap();  // The marker has told the host not to come here.
}

#endif

template <int kFilters, int kPanels = Part::group_panels(kFilters)>
__global__ void __launch_bounds__(kThreads, 1) hopper_gradient_kernel(NG_JOB HopperGradientJob job) {
  run_block<kFilters, kPanels>(job);
}

}  // namespace

void launch_hopper_gradient(const Stream& stream, const HopperGradientJob& job) {
  const Part& tile = job.tile;
  stream.launch(tile.filters == 64 ? hopper_gradient_kernel<64> : hopper_gradient_kernel<128>,
                {.blocks = dim3(job.gradient.tiles() * job.gradient.splits),
                 .threads = kThreads,
                 .shared_bytes = static_cast<std::size_t>(tile.stages * tile.stage_bytes() + Part::kBarrierBytes),
                 .may_start_early = false},  // waiting blocks would keep the other stream from their multiprocessors
                job);
}

}  // namespace nightglass::cuda
