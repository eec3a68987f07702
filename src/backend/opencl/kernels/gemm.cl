// A convolution and its weight gradient as implicit GEMMs: tiled matmuls that gather their im2col operands from the
// images.
//
//                  rows            columns   summed over
//   convolution    pixels          filters   taps · channels
//   gradient       taps · channels filters   pixels
//
// A work-group of GROUP_ROWS x GROUP_COLUMNS items takes a tile, STAGE terms at a time: it fetches the next stage into
// registers while it multiplies the one in local memory. Each item sums ROW_QUADS x COLUMN_QUADS blocks of 4 x 4.
// Where there are too few tiles to fill the device, several slices of the sum go to scratch memory, and a kernel of
// panels.cl adds them in order.

#define ITEMS (GROUP_ROWS * GROUP_COLUMNS)
#define TILE_ROW_QUADS (GROUP_ROWS * ROW_QUADS)
#define TILE_COLUMN_QUADS (GROUP_COLUMNS * COLUMN_QUADS)
/// One quad more, so that the terms of a row fall into different banks of local memory.
#define LEFT_PITCH (TILE_ROW_QUADS + 1)
/// The quads that each item fetches for a stage.
#define LEFT_FETCHES ((STAGE * TILE_ROW_QUADS + ITEMS - 1) / ITEMS)
#define RIGHT_FETCHES ((STAGE * TILE_COLUMN_QUADS + ITEMS - 1) / ITEMS)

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

// An item's blocks are spread over the tile, so that neighbouring items read neighbouring quads.

int row_quad(int i) {
  return i * GROUP_ROWS + LANE / GROUP_COLUMNS;
}

int column_quad(int j) {
  return j * GROUP_COLUMNS + LANE % GROUP_COLUMNS;
}

void multiply_stage(const local float4* left, const local float4* right, Sums* sums) {
  UNROLL
  for (int term = 0; term < STAGE; ++term) {
    FOR_EACH_BLOCK (i, j) {
      const float4 a = left[term * LEFT_PITCH + row_quad(i)];
      const float4 b = right[term * TILE_COLUMN_QUADS + column_quad(j)];
      sums->blocks[i][j].rows[0] += a.x * b;
      sums->blocks[i][j].rows[1] += a.y * b;
      sums->blocks[i][j].rows[2] += a.z * b;
      sums->blocks[i][j].rows[3] += a.w * b;
    }
  }
}

// A fetched quad stays as it is stored until its stage is due, since converting it would mean waiting for it.
#if HALF
typedef uint2 Fetched;

float4 widened(Fetched bits) {
  return vloada_half4(0, (const half*)&bits);
}
#else
typedef float4 Fetched;

float4 widened(Fetched bits) {
  return bits;
}
#endif

Fetched fetch(const global uchar* data, int index) {
  return *(const global Fetched*)(data + (uint)index * (uint)(sizeof(Fetched) / 4));
}

/// The quad of a stage that this item's `i`th fetch brings, counted along the rows of the operand as it is stored.
int fetched_quad(int i) {
  return i * ITEMS + LANE;
}

/// Whether it exists, among `count`. That is known at compile time unless there are more items than quads.
bool is_fetched(int i, int count) {
  return count % ITEMS == 0 || fetched_quad(i) < count;
}

void stage_right(local float4* right, const Fetched* fetched) {
  UNROLL
  for (int i = 0; i < RIGHT_FETCHES; ++i) {
    if (is_fetched(i, STAGE * TILE_COLUMN_QUADS)) right[fetched_quad(i)] = widened(fetched[i]);
  }
}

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

#if !GRADIENT

/// A quad of channels in one tap of the window.
typedef struct {
  int c, i, j;
} Cursor;

KERNEL(ITEMS)
convolve(int first_group, Gemm job, TENSOR(input), TENSOR(other), TENSOR(output), ADDRESS(panels), ADDRESS(bias),
         ADDRESS(slices)) {
  local float4 left[STAGE * LEFT_PITCH];
  local float4 right[STAGE * TILE_COLUMN_QUADS];
  const Convolution op = job.op;
  const Tile tile = tile_of(job, THIS_GROUP);
  const View in = input_view;
  other_view.is_half = output_view.is_half = HALF;

  // The corner of each window that this item gathers from. Rows past the last lie outside every image.
  int top[LEFT_FETCHES], leftmost[LEFT_FETCHES], corner[LEFT_FETCHES];
  UNROLL
  for (int i = 0; i < LEFT_FETCHES; ++i) {
    const int row = tile.row + fetched_quad(i) / (STAGE / 4);
    const Position p = position_of(job, min(row, job.rows - 1));
    top[i] = p.y * op.stride.height - op.padding;
    leftmost[i] = p.x * op.stride.width - op.padding;
    corner[i] = index_of(IMAGE(input, p.image), tile.group * job.channels, top[i], leftmost[i]);
    if (row >= job.rows) top[i] = in.shape.height;
  }
  const int first_term = tile.begin + LANE % (STAGE / 4) * 4;
  const int first_tap = first_term / job.channels;
  Cursor cursor = {first_term % job.channels, first_tap / op.size.width, first_tap % op.size.width};
  // Columns past the last repeat it, and are not stored.
  const int column = min(tile.column + LANE % TILE_COLUMN_QUADS * 4, (job.columns - 1) & ~3);
  int weight = panel_index(job, tile.group, tile.begin + LANE / TILE_COLUMN_QUADS, column);

  Sums sums;
  FOR_EACH_BLOCK (i, j) sums.blocks[i][j] = zero_block();
  Fetched values[LEFT_FETCHES], weights[RIGHT_FETCHES];
  for (int term = tile.begin; term < tile.end + STAGE; term += STAGE) {
    if (term < tile.end) {
      const int down = cursor.i * op.dilation;
      const int across = cursor.j * op.dilation;
      const int offset = (down * in.shape.width + across) * in.pixel_stride + cursor.c;
      UNROLL
      for (int i = 0; i < LEFT_FETCHES; ++i) {
        const bool inside = (cursor.i < op.size.height) & contains(in.shape, top[i] + down, leftmost[i] + across);
        values[i] = inside ? fetch(input_buffer, corner[i] + offset) : (Fetched)0;
      }
      UNROLL
      for (int i = 0; i < RIGHT_FETCHES; ++i) {
        if (!is_fetched(i, STAGE * TILE_COLUMN_QUADS)) continue;
        weights[i] = fetch(POINTER(uchar, panels), weight + i * (ITEMS / TILE_COLUMN_QUADS) * kPanel);
      }
      weight += STAGE * kPanel;
      for (cursor.c += STAGE; cursor.c >= job.channels; cursor.c -= job.channels) {
        cursor.j = cursor.j + 1 == op.size.width ? 0 : cursor.j + 1;
        cursor.i += cursor.j == 0;
      }
    }
    if (term > tile.begin) multiply_stage(left, right, &sums);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL
    for (int i = 0; i < LEFT_FETCHES; ++i) {
      if (!is_fetched(i, STAGE * TILE_ROW_QUADS)) continue;
      local float* to = (local float*)(left + LANE % (STAGE / 4) * 4 * LEFT_PITCH) + fetched_quad(i) / (STAGE / 4);
      const float4 value = widened(values[i]);
      to[0 * 4 * LEFT_PITCH] = value.x;
      to[1 * 4 * LEFT_PITCH] = value.y;
      to[2 * 4 * LEFT_PITCH] = value.z;
      to[3 * 4 * LEFT_PITCH] = value.w;
    }
    stage_right(right, weights);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  if (job.slice_terms < job.terms) {
    store_slice(job, tile, POINTER(float4, slices), &sums);
    return;
  }
  FOR_EACH_BLOCK (i, j) {
    finish_block(job, IMAGE(other, 0), IMAGE(output, 0), POINTER(float, bias), tile.group, tile.row + 4 * row_quad(i),
                 tile.column + 4 * column_quad(j), sums.blocks[i][j]);
  }
}

#else

KERNEL(ITEMS) weight_gradient(int first_group, Gemm job, TENSOR(delta), TENSOR(input), ADDRESS(slices)) {
  local float4 left[STAGE * LEFT_PITCH];
  local float4 right[STAGE * TILE_COLUMN_QUADS];
  const Convolution op = job.op;
  const Tile tile = tile_of(job, THIS_GROUP);

  // This item gathers one quad of channels in one tap. Rows and columns past the last repeat it, and are not stored.
  const int row = min(tile.row + LANE % TILE_ROW_QUADS * 4, job.rows - 4);
  const int c = tile.group * job.channels + row % job.channels;
  const int down = row / job.channels / op.size.width * op.dilation - op.padding;
  const int across = row / job.channels % op.size.width * op.dilation - op.padding;
  const int column = min(tile.column + LANE % TILE_COLUMN_QUADS * 4, (job.columns - 1) & ~3);
  const int first_delta = delta_view.offset + tile.group * job.columns + column;
  Position positions[LEFT_FETCHES];
  UNROLL
  for (int i = 0; i < LEFT_FETCHES; ++i) {
    positions[i] = position_of(job, tile.begin + fetched_quad(i) / TILE_ROW_QUADS);
  }

  Sums sums;
  FOR_EACH_BLOCK (i, j) sums.blocks[i][j] = zero_block();
  float4 values[LEFT_FETCHES], deltas[RIGHT_FETCHES];
  for (int term = tile.begin; term < tile.end + STAGE; term += STAGE) {
    UNROLL
    for (int i = 0; i < LEFT_FETCHES; ++i) {
      const int y = positions[i].y * op.stride.height + down;
      const int x = positions[i].x * op.stride.width + across;
      const bool inside = (term + fetched_quad(i) / TILE_ROW_QUADS < tile.end) & contains(input_view.shape, y, x);
      values[i] = inside ? fetch(input_buffer, index_of(IMAGE(input, positions[i].image), c, y, x)) : (float4)0;
      positions[i] = advanced(job, positions[i], STAGE);
    }
    UNROLL
    for (int i = 0; i < RIGHT_FETCHES; ++i) {
      const int pixel = term + fetched_quad(i) / TILE_COLUMN_QUADS;
      deltas[i] = pixel < tile.end ? fetch(delta_buffer, first_delta + pixel * delta_view.pixel_stride) : (float4)0;
    }
    if (term > tile.begin) multiply_stage(left, right, &sums);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL
    for (int i = 0; i < LEFT_FETCHES; ++i) {
      if (!is_fetched(i, STAGE * TILE_ROW_QUADS)) continue;
      left[fetched_quad(i) / TILE_ROW_QUADS * LEFT_PITCH + LANE % TILE_ROW_QUADS] = values[i];
    }
    stage_right(right, deltas);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  store_slice(job, tile, POINTER(float4, slices), &sums);
}

#endif
