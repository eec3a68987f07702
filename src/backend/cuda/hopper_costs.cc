#include "backend/cuda/hopper_costs.h"

#include <algorithm>
#include <cmath>

namespace nightglass::cuda {
namespace {

/// Cycles, unless they are factors. They were fitted on an H200 to the times of every tiling of the layers of
/// yolov4-tiny, yolov3, yolov4 and yolov7, at batches from 1 to 32, in fp16 and int8.
namespace cost {
constexpr double kStart = 3780;          // of a wave of blocks
constexpr double kFirstInput = 7;        // for each KiB that the first round waits for
constexpr double kStage = 1.4;           // what each KiB of a stage adds to its copy's latency
constexpr double kCache = 18.2;          // a KiB out of the second-level cache, when every multiprocessor reads
constexpr double kSharedWrite = 5.9;     // what a KiB keeps the tensor cores from shared memory
constexpr double kMemory = 0.47;         // a KiB of the tensors, from or to the card's memory
constexpr double kStep = 127;            // the least for a step
constexpr double kRound = 162;           // passing a stage on
constexpr double kTile = 240;            // finding a tile's pixels
constexpr double kColumn = 1.36;         // finishing a column of a strip
constexpr double kExponential = 5.25;    // more for an activation that has one
constexpr double kResidual = 2.35;       // more for a residual
constexpr double kInt8 = 2.5;            // more in int8
constexpr double kAloneFactor = 2.76;    // how much longer one warp group takes to finish than its instructions do
constexpr double kLagShare = 0.63;       // of that, what a lag hides
constexpr double kSplit = 1490;          // meeting the other splits
constexpr double kSplitColumn = 6.5;     // adding a column of one of them
constexpr double kClusterFactor = 1.21;  // large clusters leave some multiprocessors over
constexpr double kNeighbour = 88;        // for each further block on a multiprocessor
// These are from the times within networks.
constexpr double kLateStart = 500;  // if it has no room to start beside its neighbours
// Most small layers take the tile of 64x64, so the code of another one is not in the cache.
constexpr double kNarrowTile = 700;
constexpr double kWideTile = 700;
}  // namespace cost

/// What differs between a short layer and a long one, by the times of whole networks.
struct Regime {
  double latency;        ///< Of a copy.
  double im2col_factor;  ///< How much more a KiB of the input costs that way.
  double two_groups_factor;
  double large_tile_factor;
};

Regime regime_of(const HopperConvolution& job) {
  // A short layer waits for its copies. Under a sustained load, large tiles do better than their cycles suggest.
  constexpr Regime kShort{.latency = 677, .im2col_factor = 1, .two_groups_factor = 0.96, .large_tile_factor = 1};
  constexpr Regime kLong{.latency = 564, .im2col_factor = 1.34, .two_groups_factor = 1, .large_tile_factor = 0.9};
  constexpr double kLongFrom = 2.5e9;  // multiplications in 16 bits
  const double multiplications = 1.0 * job.rows * job.op.filters * job.order.steps() * kStepBytes / 2;
  return multiplications < kLongFrom ? kShort : kLong;
}

/// The limits overlap in part, so the time is somewhat more than the largest of them.
double blend(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += limit * limit * limit * limit;
  return std::sqrt(std::sqrt(sum));
}

/// The least time of a step for which a ring that is refilled keeps up. A stage is released a step after its last.
double ring_cycles(double latency, int stages, int stage_steps, double step_kibibytes) {
  return (latency + cost::kStage * step_kibibytes * stage_steps) / std::max((stages - 1) * stage_steps - 1.0, 0.5);
}

double column_cycles(const HopperConvolution& job) {
  using enum ops::Activation;
  const ops::Epilogue& epilogue = job.op.epilogue;
  const bool is_cheap = epilogue.activation == linear || epilogue.activation == leaky || epilogue.activation == relu;
  return cost::kColumn + (is_cheap ? 0 : cost::kExponential) + (epilogue.residual ? cost::kResidual : 0) +
         (job.type == ElementType::uint8 ? cost::kInt8 : 0);
}

double memory_cycles(const HopperConvolution& job) {
  const double inputs = static_cast<double>(elements(job.input.shape)) * job.batch;
  const double outputs = 1.0 * job.rows * job.op.filters * (job.op.epilogue.residual ? 2 : 1);
  return cost::kMemory * (inputs + outputs) * static_cast<double>(element_bytes(job.type)) / 1024;
}

}  // namespace

double hopper_cycles(const HopperConvolution& job, const Capabilities& gpu, const HopperTiling& tiling) {
  const Regime regime = regime_of(job);
  const Strips strips(job, tiling.gather, tiling.round_steps);
  const int tile_strips = tiling.tile.rows / kStripRows;
  const int columns = tiling.tile.columns;
  const int loads = ceil_div(strips.loads, tiling.splits);
  const int steps = loads * strips.load_steps;
  const int rounds = steps / tiling.round_steps;
  const int block_tiles = ceil_div(ceil_div(strips.count, tile_strips), tiling.row_blocks);
  const int turns = ceil_div(block_tiles, tiling.warp_groups);

  // Blocks for each multiprocessor.
  const double average = 1.0 * tiling.row_blocks * job.op.groups * ceil_div(job.group_filters, columns) *
                         tiling.splits / gpu.multiprocessors;
  const double busiest = std::ceil(average * (tiling.splits > 2 ? cost::kClusterFactor : 1));
  const auto by_memory = static_cast<int>((gpu.shared_bytes + kReservedSharedBytes) /
                                          (tiling.shared_bytes(strips) + kReservedSharedBytes));
  const int resident = std::min(tiling.blocks_by_registers(), by_memory);
  const double waves = std::ceil(busiest / resident);
  const double tiles = block_tiles * (busiest + std::max(average, 1.0)) / 2;

  // For one step of one tile.
  const bool holds_weights = tiling.weight_stages >= rounds;
  const double input_bytes =
      tiling.gather == Gather::im2col ? regime.im2col_factor * strips.load_bytes : strips.copy_bytes;
  const double input_kibibytes = tile_strips * input_bytes / strips.load_steps / 1024;
  const double weight_kibibytes = columns * kStepBytes / 1024.0;
  const double kibibytes = input_kibibytes + weight_kibibytes * (holds_weights ? 1 : turns) / block_tiles;
  const double multiplying = 2.0 * columns * tile_strips;
  const double reading = tile_strips * (kStripRows + columns) + cost::kSharedWrite * kibibytes;
  const double block_inputs = input_kibibytes * tiling.warp_groups;
  const double step = std::max({
      multiplying * tiling.warp_groups,
      cost::kStep + cost::kRound / tiling.round_steps,
      tiling.input_stages >= loads * turns
          ? 0
          : ring_cycles(regime.latency, tiling.input_stages, strips.load_steps, block_inputs),
      holds_weights ? 0 : ring_cycles(regime.latency, tiling.weight_stages, tiling.round_steps, weight_kibibytes),
  });

  const double finishing = tile_strips * columns * column_cycles(job);
  const double exposed = finishing * (tiling.lag > 0 ? 1 - cost::kLagShare : 1) + cost::kTile;
  const double work = blend({
      tiles * steps * std::max(multiplying, reading),
      tiles * (finishing / std::min(tiling.splits, 4) + cost::kTile + rounds * cost::kRound / 4),
      average * block_tiles * steps * kibibytes * cost::kCache,
      waves * turns * (steps * step + cost::kAloneFactor * exposed),
      memory_cycles(job),
  });
  const double factor =
      (tiling.warp_groups == 2 ? regime.two_groups_factor : 1) * (is_large(tiling.tile) ? regime.large_tile_factor : 1);
  // See `spread_blocks`.
  const bool leaves_room = busiest <= 1 && tiling.shared_bytes(strips) <= half_shared_bytes(gpu) &&
                           (tiling.warp_groups == 1 || !job.backwards);
  return factor * work + cost::kStart * waves + cost::kFirstInput * block_inputs * strips.load_steps +
         cost::kNeighbour * busiest + (leaves_room ? 0 : cost::kLateStart) +
         (columns < 64   ? cost::kNarrowTile
          : columns > 64 ? cost::kWideTile
                         : 0) +
         (tiling.splits > 1 ? cost::kSplit + cost::kSplitColumn * columns * tiling.splits : 0);
}

}  // namespace nightglass::cuda
