#include "backend/cuda/hopper_tiling.h"

#include <algorithm>
#include <optional>

#include "backend/cuda/hopper_costs.h"
#include "backend/cuda/tensor_maps.h"

namespace nightglass::cuda {
namespace {

/// The fewest stages that do, and then as many more as fit, with the two rings equally many steps deep.
std::optional<HopperTiling> with_stages(HopperTiling tiling, const Strips& strips, int turns, std::size_t room) {
  const int loads = ceil_div(strips.loads, tiling.splits);
  const int load_rounds = strips.load_steps / tiling.round_steps;
  const int rounds = loads * load_rounds;
  const auto fits = [&](const HopperTiling& tried) { return tried.shared_bytes(strips) <= room; };
  const int most_inputs = std::min(loads * turns, HopperTiling::kMaxInputStages);
  const int most_weights = std::min(rounds, HopperTiling::kMaxWeightStages);
  tiling.input_stages = std::min(2, most_inputs);
  tiling.weight_stages = most_weights;
  const bool keeps_weights = turns > 1 && rounds == most_weights && fits(tiling);
  if (!keeps_weights) tiling.weight_stages = std::min(tiling.round_steps > 1 ? 2 : 3, most_weights);
  if (!fits(tiling)) return std::nullopt;

  const auto grow = [&](int HopperTiling::* stages, int most) {
    HopperTiling tried = tiling;
    if (++(tried.*stages) > most || !fits(tried)) return false;
    tiling = tried;
    return true;
  };
  for (;;) {
    const bool inputs_are_behind = (tiling.input_stages - 1) * load_rounds < tiling.weight_stages - 1;
    if (inputs_are_behind && grow(&HopperTiling::input_stages, most_inputs)) continue;
    if (!grow(&HopperTiling::weight_stages, most_weights) && !grow(&HopperTiling::input_stages, most_inputs)) break;
  }
  const bool is_coarse = tiling.round_steps == kMaxPatchSteps && tiling.weight_stages < rounds;
  return is_coarse ? std::nullopt : std::optional(tiling);
}

/// Adds the ways to spread `tiling`, whose tile, gather and warp groups are set, over the GPU.
void add_grids(const HopperConvolution& job, const Capabilities& gpu, HopperTiling tiling,
               std::vector<HopperTiling>& tilings) {
  const Strips strips(job, tiling.gather, tiling.round_steps);
  const int tiles = ceil_div(strips.count, tiling.tile.rows / kStripRows);
  const int column_tiles = job.op.groups * ceil_div(job.group_filters, tiling.tile.columns);
  if (tiles < tiling.warp_groups) return;
  // Blocks on each multiprocessor, and the equal parts into which its shared memory is divided.
  for (const auto& [resident, parts] : {std::pair(1, 1), std::pair(1, 2), std::pair(2, 2), std::pair(3, 3)}) {
    if (resident > tiling.blocks_by_registers() || (parts > 1 && is_large(tiling.tile))) break;
    const std::size_t room =
        parts == 2 ? half_shared_bytes(gpu) : (gpu.shared_bytes + kReservedSharedBytes) / parts - kReservedSharedBytes;
    const int places = resident * gpu.multiprocessors;
    tiling.row_blocks = std::clamp(places / column_tiles, 1, ceil_div(tiles, tiling.warp_groups));
    const int turns = ceil_div(tiles, tiling.row_blocks * tiling.warp_groups);
    for (const int splits : {1, 2, 3, 4, 6, kMaxSplits}) {
      const bool may_split = turns == 1 && !is_large(tiling.tile) && splits <= strips.loads &&
                             splits * tiling.row_blocks * column_tiles <= places;
      if (splits > 1 && !may_split) break;
      if (splits * tiling.row_blocks * column_tiles <= places - gpu.multiprocessors) continue;
      tiling.splits = splits;
      std::optional<HopperTiling> staged = with_stages(tiling, strips, turns, room);
      if (!staged) continue;
      tilings.push_back(*staged);
      if (turns == 1 || tiling.warp_groups == 1 || !is_large(tiling.tile)) continue;
      const int rounds = job.order.steps() / tiling.round_steps;
      staged->lag = staged->weight_stages == rounds ? rounds : staged->weight_stages / 2;
      tilings.push_back(*staged);
    }
  }
}

void add_rounds(const HopperConvolution& job, const Capabilities& gpu, Tile tile, Gather gather,
                std::vector<HopperTiling>& tilings) {
  const int steps = gather == Gather::im2col ? job.order.steps() : Strips(job, gather).load_steps;
  const int longest = is_large(tile) ? 1 : gather == Gather::im2col ? 4 : kMaxPatchSteps;
  for (int round_steps = 1; round_steps <= longest; ++round_steps) {
    if (steps % round_steps != 0) continue;
    if (!is_large(tile)) add_grids(job, gpu, {tile, gather, 1, round_steps}, tilings);
    add_grids(job, gpu, {tile, gather, 2, round_steps}, tilings);
  }
}

}  // namespace

std::vector<HopperTiling> hopper_tilings(const HopperConvolution& job, const Capabilities& gpu) {
  std::vector<HopperTiling> tilings;
  for (const Tile tile : kHopperTiles) {
    if (tile.columns >= 2 * round_up(job.group_filters, kPanelColumns)) continue;
    if (job.sibling.data != nullptr && job.sibling_filter % tile.columns != 0) continue;
    // Only in a patch do the pixels of a pooled block lie in neighbouring threads.
    const bool pools = job.pooled.data != nullptr;
    if (!pools) add_rounds(job, gpu, tile, Gather::im2col, tilings);
    if (pools || (job.op.size.width > 1 && suits_patches(job.op, job.input.shape, job.type)))
      add_rounds(job, gpu, tile, Gather::patches, tilings);
    if (!pools && !is_large(tile) && suits_spans(job)) add_rounds(job, gpu, tile, Gather::spans, tilings);
  }
  return tilings;
}

HopperTiling choose_hopper_tiling(const HopperConvolution& job, const Capabilities& gpu) {
  const std::vector<HopperTiling> tilings = hopper_tilings(job, gpu);
  if (gpu.tiling) return tilings[*gpu.tiling % tilings.size()];
  return std::ranges::min(tilings, {}, [&](const HopperTiling& tiling) { return hopper_cycles(job, gpu, tiling); });
}

}  // namespace nightglass::cuda
