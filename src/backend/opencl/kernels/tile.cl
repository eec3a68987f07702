// What the GEMMs of gemm.cl and mma.cl share. A work-group of GROUP_ROWS x GROUP_COLUMNS items takes a tile, STAGE
// terms at a time. Each item sums ROW_QUADS x COLUMN_QUADS blocks of 4 x 4. A sum may be cut into slices, which go to
// scratch memory, and which a kernel of panels.cl adds in order.

#define ITEMS (GROUP_ROWS * GROUP_COLUMNS)
#define TILE_ROW_QUADS (GROUP_ROWS * ROW_QUADS)
#define TILE_COLUMN_QUADS (GROUP_COLUMNS * COLUMN_QUADS)

typedef struct {
  int row, column;  ///< The tile's first.
  int group;
  int slice, begin, end;
} Tile;

Tile tile_of(Gemm job, int index) {
  const int column_tiles = ceil_div(job.columns, 4 * TILE_COLUMN_QUADS);
  const int row_tiles = ceil_div(job.rows, 4 * TILE_ROW_QUADS);
  const int layer = index / column_tiles / row_tiles;
  const int slice = layer / job.op.groups;
  const Tile tile = {index / column_tiles % row_tiles * 4 * TILE_ROW_QUADS,
                     index % column_tiles * 4 * TILE_COLUMN_QUADS,
                     layer % job.op.groups,
                     slice,
                     slice * job.slice_terms,
                     min((slice + 1) * job.slice_terms, job.terms)};
  return tile;
}

typedef struct {
  Block blocks[ROW_QUADS][COLUMN_QUADS];
} Sums;

// clang-format off
#define FOR_EACH_BLOCK(i, j) UNROLL for (int i = 0; i < ROW_QUADS; ++i) UNROLL for (int j = 0; j < COLUMN_QUADS; ++j)
// clang-format on

/// The program's own: where this item's blocks lie in the tile.
int row_quad(int i);
int column_quad(int j);

void store_slice(Gemm job, Tile tile, global float4* slices, const Sums* sums) {
  FOR_EACH_BLOCK (i, j) {
    const int row = tile.row + 4 * row_quad(i);
    const int column = tile.column + 4 * column_quad(j);
    if (row >= job.rows || column >= job.columns) continue;
    UNROLL
    for (int r = 0; r < 4; ++r) {
      slices[slice_index(job, tile.slice, tile.group, row + r, column)] = sums->blocks[i][j].rows[r];
    }
  }
}

#define CONVOLVE_ARGUMENTS                                                                                 \
  int first_group, Gemm job, TENSOR(input), TENSOR(other), TENSOR(output), ADDRESS(panels), ADDRESS(bias), \
      ADDRESS(slices)

/// The input that one row of a convolution reads.
typedef struct {
  int top, left;
  int corner;  ///< The index of that pixel, which may lie in the padding.
} Window;

/// Rows past the last lie outside every image.
Window window_of(Gemm job, Tile tile, View input, int row) {
  const Position p = position_of(job, min(tile.row + row, job.rows - 1));
  const int top = p.y * job.op.stride.height - job.op.padding;
  const int left = p.x * job.op.stride.width - job.op.padding;
  const Window window = {tile.row + row < job.rows ? top : input.shape.height, left,
                         index_of(image_of(0, input, p.image), tile.group * job.channels, top, left)};
  return window;
}

Cursor cursor_at(Gemm job, int term) {
  const int tap = term / job.channels;
  const Cursor cursor = {term % job.channels, tap / job.op.size.width, tap % job.op.size.width};
  return cursor;
}

Cursor next_stage(Gemm job, Cursor cursor) {
  const int c = cursor.c + job.stage.c;
  const int j = cursor.j + job.stage.j + (c >= job.channels);
  const Cursor next = {c >= job.channels ? c - job.channels : c, cursor.i + job.stage.i + (j >= job.op.size.width),
                       j >= job.op.size.width ? j - job.op.size.width : j};
  return next;
}

/// From a window's corner.
int offset_of(Gemm job, View input, Cursor cursor) {
  return (cursor.i * input.shape.width + cursor.j) * job.op.dilation * input.pixel_stride + cursor.c;
}

typedef struct {
  float4 quads[COLUMN_QUADS];
} Biases;

Biases biases_of(Gemm job, Tile tile, const global float* bias) {
  Biases biases;
  UNROLL
  for (int j = 0; j < COLUMN_QUADS; ++j) {
    biases.quads[j] = gather_pack(bias, 1, tile.group * job.columns + tile.column + 4 * column_quad(j), job.op.filters);
  }
  return biases;
}

void finish_tile(Gemm job, Tile tile, Tensor other, Tensor output, Biases biases, global float4* slices,
                 const Sums* sums) {
  if (job.slice_terms < job.terms) {
    store_slice(job, tile, slices, sums);
    return;
  }
  other.view.is_half = output.view.is_half = HALF;
  FOR_EACH_BLOCK (i, j) {
    finish_block(job, other, output, biases.quads[j], tile.group, tile.row + 4 * row_quad(i),
                 tile.column + 4 * column_quad(j), sums->blocks[i][j]);
  }
}
