#pragma once

#include <span>
#include <string>

#include "backend/opencl/arguments.h"
#include "backend/opencl/driver.h"

namespace nightglass::opencl {

/// Of any tile, in terms.
inline constexpr int kLongestStage = 64;

/// The shape of a work-group in kernels/tile.cl.
struct Tile {
  int group_rows;
  int group_columns;
  int row_quads;
  int column_quads;
  int stage;
  /// Its share of a unit's peak rate, when the unit is full.
  double efficiency;
  /// Those that kernels/mma.cl holds at once. 0 for kernels/gemm.cl.
  int stages = 0;

  int items() const { return group_rows * group_columns; }
  int rows() const { return group_rows * row_quads * kQuad; }
  int columns() const { return group_columns * column_quads * kQuad; }
  bool on_tensor_cores() const { return stages > 0; }
  std::size_t local_bytes() const {
    return on_tensor_cores() ? sizeof(cl_half) * stages * stage * (rows() + columns())
                             : sizeof(float) * stage * (rows() + kQuad + columns());
  }
  std::int64_t count_in(const Gemm& gemm) const {
    return std::int64_t{gemm.op.groups} * ceil_div(gemm.rows, rows()) * ceil_div(gemm.columns, columns());
  }
};

/// Those that suit the device's work-groups and local memory. There is at least one, and all are for the same kernel.
std::vector<Tile> tiles_for(const Traits& traits, bool suits_mma = false);

/// What one slice of the sums takes in scratch memory.
std::size_t slice_bytes(const Gemm& gemm);

struct Tiling {
  std::size_t tile = 0;
  int slice_terms = 0;
};

/// The fastest by a model of the device. Nothing is timed, so the choice and the rounding are the same on every run.
Tiling choose_tiling(const Traits& traits, std::span<const Tile> tiles, const Gemm& gemm, std::size_t most_bytes);

}  // namespace nightglass::opencl
