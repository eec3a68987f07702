#include "backend/cuda/kernels/hopper_job.h"

#include <algorithm>
#include <utility>

namespace nightglass::cuda {
namespace {

/// The swizzle repeats after this many bytes, so every copy begins on a multiple.
constexpr int kSwizzleBytes = 1024;
constexpr int kSliceBytes = 2 * kChunkBytes;
/// The cycles that a piece of the prefetch is given, and how many pieces even the shortest kernel has time for.
constexpr int kPieceCycles = 256;
constexpr int kFewestPieces = 4;
constexpr int kMostPieces = 24;

/// How many patches cover a map, or with spans how many pixels it has with its zeros.
Size places_of(Size map, Gather gather) {
  if (gather == Gather::spans) return {map.width + 1, map.height + 1};
  return {ceil_div(map.width, kPatchSide), ceil_div(map.height, kPatchSide)};
}

unsigned choices_of(const HopperConvolution& job, const HopperTiling& tiling) {
  using enum ops::Activation;
  const ops::Epilogue& epilogue = job.op.epilogue;
  const auto is_usual = [&](const View& tensor) {
    return tensor.data == nullptr || (tensor.quantization.scale > 0) == (job.type == ElementType::uint8);
  };
  const bool is_quick = job.output.data != nullptr && is_usual(job.output) && is_usual(job.sibling) &&
                        is_usual(job.residual) && !job.upsampled && epilogue.after_residual == linear &&
                        std::ranges::count(std::array{linear, leaky, mish, swish}, epilogue.activation) > 0;
  const auto bit = [](HopperJob::Choice choice, bool holds) { return holds ? unsigned{choice} : 0; };
  return bit(HopperJob::kSplit, tiling.splits > 1) | bit(HopperJob::kQuick, is_quick) |
         bit(HopperJob::kLeaky, epilogue.activation == leaky) | bit(HopperJob::kMish, epilogue.activation == mish) |
         bit(HopperJob::kSwish, epilogue.activation == swish) | bit(HopperJob::kResidual, epilogue.residual) |
         bit(HopperJob::kPooled, job.pooled.data != nullptr);
}

void lay_out_shared_memory(HopperJob& job) {
  const HopperTiling& tiling = job.tiling;
  int end = 0;
  const auto take = [&](int bytes) { return std::exchange(end, end + bytes); };
  const auto ring = [&](int bytes, int stages) {
    return HopperJob::Ring{take(bytes) / kChunkBytes, stages, bytes / stages / kChunkBytes, 0};
  };
  const auto barriers = [&](int count) { return take(count * static_cast<int>(sizeof(std::uint64_t))); };

  job.weight_ring = ring(tiling.weight_bytes(), tiling.weight_stages);
  for (int i = 0; i < tiling.warp_groups; ++i) {
    job.input_rings[i] = ring(tiling.input_bytes(job.strips), tiling.input_stages);
    job.exchange_offsets[i] = take(tiling.exchange_bytes());
  }
  job.constant_offset = take(tiling.constant_bytes());
  job.weight_ring.barriers = barriers(2 * tiling.weight_stages);
  for (int i = 0; i < tiling.warp_groups; ++i) job.input_rings[i].barriers = barriers(2 * tiling.input_stages);
  for (int i = 0; i < tiling.warp_groups; ++i) job.exchange_barriers[i] = barriers(1);
}

/// With im2col, a stage has the runs of a round one after the other, each for all strips. A patch or a span is one run,
/// in which a tap is a shift by some pixels.
void find_slices(HopperJob& job) {
  const int run_bytes = job.strips.run_bytes;
  const bool shifts = job.tiling.gather != Gather::im2col;
  const Size window = job.op.size;
  job.group_rows = job.tiling.gather == Gather::patches ? kPatchSide + window.width - 1 : kPatchSide;
  job.strip_chunks = (shifts ? job.strips.load_bytes : job.strips.copy_bytes) / kChunkBytes;
  const int pitch = job.tiling.gather == Gather::spans ? job.places_across.value() : job.group_rows;
  for (int slice = 0; slice < 4 * job.strips.load_steps; ++slice) {
    // Past the last tap the weights are zeros, so any finite input will do.
    const int run = slice * kSliceBytes / run_bytes;
    const int tap = run % (window.width * window.height);
    const int row = shifts ? tap / window.width * pitch + tap % window.width : run * job.tiling.tile.rows;
    job.slices[slice / 4][slice % 4] = (row * run_bytes + slice * kSliceBytes % run_bytes) / kChunkBytes;
  }
}

/// A kernel starts while the one before it runs, and the GPU would then put two of its blocks on each idle
/// multiprocessor, where they take twice as long. So steps take turns: the blocks of one ask for more than half of the
/// shared memory, and those of the next for more than half of the registers. Each has room only beside one of the
/// others.
void spread_blocks(HopperJob& job, const Capabilities& gpu) {
  job.grid.shared_bytes = half_shared_bytes(gpu);
  if (job.backwards) {
    job.grid.shared_bytes += 2 * kReservedSharedBytes;
  } else {
    const int threads = round_up(Tile::kRegisters / 2 / first_registers(job.tiling.tile) + 1, kGroupThreads);
    job.grid.threads = std::max(job.grid.threads, threads);
  }
}

}  // namespace

Strips::Strips(const HopperConvolution& job, Gather gather, int round_steps) {
  const Size window = job.op.size;
  // With one tap, the runs follow each other in the pixel, whatever their length.
  run_bytes = window.width == 1 ? kStepBytes : job.order.run.value() * kChunkBytes;
  if (gather == Gather::im2col) {
    count = ceil_div(job.rows, kStripRows);
    copy_bytes = pixels * run_bytes;
    load_bytes = kStripRows * kStepBytes * round_steps;
    load_steps = round_steps;
  } else {
    const Size places = places_of(job.map, gather);
    const std::int64_t all_places = std::int64_t{job.batch} * places.width * places.height;
    if (gather == Gather::patches) {
      count = static_cast<int>(all_places);
      pixels = (kPatchSide + window.width - 1) * (kPatchSide + window.height - 1);
    } else {
      count = static_cast<int>(ceil_div(all_places - places.width - 1, kStripRows));  // the last places are padding
      pixels = kStripRows + (window.height - 1) * places.width + window.width - 1;
    }
    copy_bytes = pixels * run_bytes;
    load_bytes = round_up(copy_bytes, kSwizzleBytes);
    load_steps = ceil_div(window.width * window.height * run_bytes, kStepBytes);
  }
  loads = job.order.steps() / load_steps;
}

HopperJob::HopperJob(const HopperConvolution& job, const HopperTiling& chosen, const Capabilities& gpu)
    : HopperConvolution(job),
      tiling(chosen),
      strips(job, chosen.gather, chosen.round_steps),
      choices(choices_of(job, chosen)),
      tiles(ceil_div(strips.count, chosen.tile.rows / kStripRows)),
      splits(chosen.splits),
      column_tiles(ceil_div(job.group_filters, chosen.tile.columns)),
      places_across(places_of(job.map, chosen.gather).width),
      places_down(places_of(job.map, chosen.gather).height),
      group_bytes(job.input.shape.channels / job.op.groups * static_cast<int>(element_bytes(job.type))),
      load_rounds(strips.load_steps / chosen.round_steps),
      keeps_weights(chosen.splits == 1 && chosen.weight_stages * chosen.round_steps == job.order.steps()) {
  lay_out_shared_memory(*this);
  find_slices(*this);
  for (int split = 0; split <= chosen.splits; ++split) first_loads[split] = split * strips.loads / chosen.splits;
  const int blocks = chosen.row_blocks * job.op.groups * column_tiles.value() * chosen.splits;
  const int cycles =
      job.order.steps() / chosen.splits * chosen.warp_groups * chosen.tile.rows * chosen.tile.columns / 32;
  const int pieces = std::min(kFewestPieces + cycles / kPieceCycles, kMostPieces);
  next_weight_bytes = static_cast<int>(std::min<std::int64_t>(next_weight_bytes / kChunkBytes * kChunkBytes,
                                                              std::int64_t{blocks} * pieces * kPrefetchPiece));
  grid = {.blocks = dim3(chosen.splits, job.op.groups * column_tiles.value(), chosen.row_blocks),
          .threads = (1 + chosen.warp_groups) * kGroupThreads,
          .shared_bytes = chosen.shared_bytes(strips),
          .cluster = chosen.splits,
          .leaves_room = true};
  if (blocks <= gpu.multiprocessors && grid.shared_bytes <= half_shared_bytes(gpu) && role != GroupRole::follows)
    spread_blocks(*this, gpu);
}

}  // namespace nightglass::cuda
