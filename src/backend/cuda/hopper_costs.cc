#include "backend/cuda/hopper_costs.h"

#include <algorithm>
#include <cmath>

namespace nightglass::cuda {
namespace {

/// Cycles, unless they are factors. They were fitted on an H200 to the times of every tiling of the layers of
/// yolov4-tiny, yolov3, yolov4 and yolov7, at batches from 1 to 32, in fp16 and int8.
namespace cost {
constexpr double kStart = 5010;       // of a wave of blocks
constexpr double kLatency = 782;      // of a copy
constexpr double kIngest = 2.72;      // a KiB into one multiprocessor
constexpr double kCache = 14.8;       // the same when all read the second-level cache
constexpr double kSharedWrite = 4.29; // what that KiB keeps the tensor cores from shared memory
constexpr double kMemory = 0.498;     // a KiB of the tensors, from or to the card's memory
constexpr double kStep = 129;         // the least for a step
constexpr double kRound = 66.3;       // passing a stage on
constexpr double kTile = 282;         // finding a tile's pixels
constexpr double kColumn = 0.389;     // finishing a column of a strip
constexpr double kExponential = 2.22; // more for an activation that has one
constexpr double kResidual = 5.62;    // more for a residual
constexpr double kInt8 = 1.57;        // more in int8
constexpr double kAloneFactor = 4.29; // how much longer one warp group takes to finish than its instructions do
constexpr double kLagShare = 0.293;   // of that, what a lag hides
constexpr double kSplit = 1390;       // meeting the other splits
constexpr double kSplitColumn = 6.14; // adding a column of one of them
constexpr double kFull = 745;         // if no block of the next kernel has room to start early
constexpr double kNeighbour = 34.3;   // for each further warp group on a multiprocessor
constexpr double kClusterFactor = 1.29;  // large clusters leave some multiprocessors over
}  // namespace cost

/// The limits overlap in part, so the time is somewhat more than the largest of them.
double blend(std::initializer_list<double> limits) {
  double cubes = 0;
  for (const double limit : limits) cubes += limit * limit * limit;
  return std::cbrt(cubes);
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
  const Strips strips(job, tiling.gather, tiling.round_steps);
  const int tile_strips = tiling.tile.rows / kStripRows;
  const int columns = tiling.tile.columns;
  const int loads = ceil_div(strips.loads, tiling.splits);
  const int steps = loads * strips.load_steps;
  const int rounds = steps / tiling.round_steps;
  const int block_tiles = ceil_div(ceil_div(strips.count, tile_strips), tiling.row_blocks);
  const int turns = ceil_div(block_tiles, tiling.warp_groups);

  // Blocks for each multiprocessor.
  const double average = 1.0 * tiling.row_blocks * job.op.groups * ceil_div(job.group_filters, columns) * tiling.splits /
                         gpu.multiprocessors;
  const double busiest = std::ceil(average * (tiling.splits > 2 ? cost::kClusterFactor : 1));
  const auto by_memory = static_cast<int>((gpu.shared_bytes + kReservedSharedBytes) /
                                          (tiling.shared_bytes(strips) + kReservedSharedBytes));
  const int resident = std::min(tiling.blocks_by_registers(), by_memory);
  const double waves = std::ceil(busiest / resident);
  const double tiles = block_tiles * (busiest + std::max(average, 1.0)) / 2;

  // For one step of one tile.
  const bool holds_weights = tiling.weight_stages >= rounds;
  const int input_bytes = tiling.gather == Gather::patches ? strips.copy_bytes : strips.load_bytes;
  const double kibibytes = (1.0 * tile_strips * input_bytes / strips.load_steps +
                            1.0 * columns * kStepBytes * (holds_weights ? 1 : turns) / block_tiles) / 1024;
  const double multiplying = 2.0 * columns * tile_strips;
  const double reading = tile_strips * (kStripRows + columns) + cost::kSharedWrite * kibibytes;
  const int inputs_ahead = tiling.input_stages >= loads * turns ? INT_MAX : (tiling.input_stages - 1) * strips.load_steps;
  const int weights_ahead = holds_weights ? INT_MAX : (tiling.weight_stages - 1) * tiling.round_steps;
  const double step = std::max({multiplying * (is_large(tiling.tile) ? tiling.warp_groups : 1),
                                cost::kStep + cost::kRound / tiling.round_steps,
                                cost::kLatency / std::min(inputs_ahead, weights_ahead)});

  const double finishing = tile_strips * columns * column_cycles(job);
  const double exposed = finishing * (tiling.lag > 0 ? 1 - cost::kLagShare : 1) + cost::kTile;
  const double work = blend({
      tiles * steps * std::max(multiplying, reading),
      tiles * (finishing / std::min(tiling.splits, 4) + cost::kTile + rounds * cost::kRound / 4),
      tiles * steps * kibibytes * cost::kIngest,
      average * block_tiles * steps * kibibytes * cost::kCache,
      waves * turns * (steps * step + cost::kAloneFactor * exposed),
      memory_cycles(job),
  });
  return work + cost::kStart * std::sqrt(waves) + (busiest >= resident ? cost::kFull : 0) +
         (tiling.splits > 1 ? cost::kSplit + cost::kSplitColumn * columns * tiling.splits : 0) +
         cost::kNeighbour * busiest * tiling.warp_groups;
}

}  // namespace nightglass::cuda
