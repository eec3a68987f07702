// A convolution and its weight gradient as implicit GEMMs: tiled matmuls that gather their im2col operands from the
// images.
//
//                  rows            columns   summed over
//   convolution    pixels          filters   taps · channels
//   gradient       taps · channels filters   pixels
//
// A work-group fetches the next stage of its tile into registers while it multiplies the one in local memory.

/// One quad more, so that the terms of a row fall into different banks of local memory.
#define LEFT_PITCH (TILE_ROW_QUADS + 1)
/// The quads that each item fetches for a stage.
#define LEFT_FETCHES ((STAGE * TILE_ROW_QUADS + ITEMS - 1) / ITEMS)
#define RIGHT_FETCHES ((STAGE * TILE_COLUMN_QUADS + ITEMS - 1) / ITEMS)

// An item's blocks are spread over the tile, so that neighbouring items read neighbouring quads.

int row_quad(int i) {
  return i * GROUP_ROWS + LANE / GROUP_COLUMNS;
}

int column_quad(int j) {
  return j * GROUP_COLUMNS + LANE % GROUP_COLUMNS;
}

// A fetched quad stays as it is stored until its stage is due, since converting it would mean waiting for it.
#if HALF_PRODUCTS
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef uint2 Fetched;
typedef half Staged;
typedef half4 StagedQuad;
#define staged as_half4
#elif HALF
typedef uint2 Fetched;
typedef float Staged;
typedef float4 StagedQuad;
#define staged widened
#else
typedef float4 Fetched;
typedef float Staged;
typedef float4 StagedQuad;
#define staged as_float4
#endif

/// Products of halves are added as halves in runs this short, which keeps their rounding near that of the operands.
#define RUN_TERMS (STAGE < 8 ? STAGE : 8)

void multiply_stage(const local StagedQuad* left, const local StagedQuad* right, Sums* sums) {
#if HALF_PRODUCTS
  half4 runs[ROW_QUADS][COLUMN_QUADS][4];
#endif
  UNROLL
  for (int term = 0; term < STAGE; ++term) {
    FOR_EACH_BLOCK (i, j) {
      const StagedQuad a = left[term * LEFT_PITCH + row_quad(i)];
      const StagedQuad b = right[term * TILE_COLUMN_QUADS + column_quad(j)];
      const Staged rows[4] = {a.x, a.y, a.z, a.w};
      UNROLL
      for (int r = 0; r < 4; ++r) {
#if HALF_PRODUCTS
        runs[i][j][r] = term % RUN_TERMS == 0 ? rows[r] * b : rows[r] * b + runs[i][j][r];
        if (term % RUN_TERMS == RUN_TERMS - 1) sums->blocks[i][j].rows[r] += convert_float4(runs[i][j][r]);
#else
        sums->blocks[i][j].rows[r] += rows[r] * b;
#endif
      }
    }
  }
}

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

void stage_right(local StagedQuad* right, const Fetched* fetched) {
  UNROLL
  for (int i = 0; i < RIGHT_FETCHES; ++i) {
    if (is_fetched(i, STAGE * TILE_COLUMN_QUADS)) right[fetched_quad(i)] = staged(fetched[i]);
  }
}

#if !GRADIENT

KERNEL(ITEMS) convolve(CONVOLVE_ARGUMENTS) {
  local StagedQuad left[STAGE * LEFT_PITCH];
  local StagedQuad right[STAGE * TILE_COLUMN_QUADS];
  const Tile tile = tile_of(job, THIS_GROUP);

  Window windows[LEFT_FETCHES];
  UNROLL
  for (int i = 0; i < LEFT_FETCHES; ++i) windows[i] = window_of(job, tile, input_view, fetched_quad(i) / (STAGE / 4));
  Cursor cursor = cursor_at(job, tile.begin + LANE % (STAGE / 4) * 4);
  // Columns past the last repeat it, and are not stored.
  const int column = min(tile.column + LANE % TILE_COLUMN_QUADS * 4, (job.columns - 1) & ~3);
  int weight = panel_index(job, tile.group, tile.begin + LANE / TILE_COLUMN_QUADS, column);

  Sums sums;
  FOR_EACH_BLOCK (i, j) sums.blocks[i][j] = zero_block();
  Fetched values[LEFT_FETCHES], weights[RIGHT_FETCHES];
  for (int term = tile.begin; term < tile.end + STAGE; term += STAGE) {
    if (term < tile.end) {
      const int down = cursor.i * job.op.dilation;
      const int across = cursor.j * job.op.dilation;
      const int offset = offset_of(job, input_view, cursor);
      UNROLL
      for (int i = 0; i < LEFT_FETCHES; ++i) {
        const bool inside = (cursor.i < job.op.size.height) &
                            contains(input_view.shape, windows[i].top + down, windows[i].left + across);
        values[i] = inside ? fetch(input_buffer, windows[i].corner + offset) : (Fetched)0;
      }
      UNROLL
      for (int i = 0; i < RIGHT_FETCHES; ++i) {
        if (!is_fetched(i, STAGE * TILE_COLUMN_QUADS)) continue;
        weights[i] = fetch(POINTER(uchar, panels), weight + i * (ITEMS / TILE_COLUMN_QUADS) * kPanel);
      }
      weight += STAGE * kPanel;
      cursor = next_stage(job, cursor);
    }
    if (term > tile.begin) multiply_stage(left, right, &sums);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL
    for (int i = 0; i < LEFT_FETCHES; ++i) {
      if (!is_fetched(i, STAGE * TILE_ROW_QUADS)) continue;
      local Staged* to = (local Staged*)(left + LANE % (STAGE / 4) * 4 * LEFT_PITCH) + fetched_quad(i) / (STAGE / 4);
      const StagedQuad value = staged(values[i]);
      to[0 * 4 * LEFT_PITCH] = value.x;
      to[1 * 4 * LEFT_PITCH] = value.y;
      to[2 * 4 * LEFT_PITCH] = value.z;
      to[3 * 4 * LEFT_PITCH] = value.w;
    }
    stage_right(right, weights);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  finish_tile(job, tile, IMAGE(other, 0), IMAGE(output, 0), biases_of(job, tile, POINTER(float, bias)),
              POINTER(float4, slices), &sums);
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
