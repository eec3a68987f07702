// The convolution of gemm.cl in fp16 on NVIDIA's tensor cores, which OpenCL C reaches only through inline PTX.
//
// A warp is 8 x 4 items. Local memory holds STAGES stages, so the copies run that far ahead of the arithmetic. The
// input is copied PIECE channels at a time. Every tile adds a sum's terms in the same order, so all give the same bits.
//
// An `mma` leaves an item rows that are 8 apart, and pairs of columns that are 8 apart. Rows are shuffled as they are
// gathered, and filters as they are loaded, so that these make up the item's blocks of 4 x 4.

#define WARP ((uint)LANE / 32)
#define WARP_LANE ((uint)LANE % 32)
#define WARPS_ACROSS (GROUP_COLUMNS / 4)

// A stage is the input as [row][term], and then the weights as [panel][term][filter].
#define TILE_ROWS (4 * TILE_ROW_QUADS)
#define ROW_BYTES (2 * STAGE)
#define TERM_BYTES (2 * kPanel)
#define LEFT_BYTES (TILE_ROWS * ROW_BYTES)
#define RIGHT_BYTES (8 * TILE_COLUMN_QUADS * STAGE)
#define STAGE_BYTES (LEFT_BYTES + RIGHT_BYTES)
/// What `ldmatrix` reads of a row, and the largest copy.
#define CHUNK_BYTES 16
#define LEFT_COPIES (LEFT_BYTES / (2 * PIECE) / ITEMS)
#define RIGHT_COPIES (RIGHT_BYTES / CHUNK_BYTES / ITEMS)

int row_quad(int i) {
  return (WARP / WARPS_ACROSS * ROW_QUADS + i) * 8 + WARP_LANE / 4;
}

int column_quad(int j) {
  return (WARP % WARPS_ACROSS * COLUMN_QUADS + j) * 4 + WARP_LANE % 4;
}

/// The tile's row that lies in this one of a stage.
int shuffled_row(uint row) {
  return row / 32 * 32 + row % 8 * 4 + row / 8 % 4;
}

/// The place of byte `own + fixed`, such that the same chunk of eight rows falls into different banks. The pattern
/// repeats after 1 KiB, so most of a constant `fixed` stays a constant.
uint swizzled(uint own, uint fixed, uint row_bytes) {
  const uint offset = own + fixed % 1024;
  return (offset ^ offset / 128 % (row_bytes / CHUNK_BYTES) * CHUNK_BYTES) + fixed / 1024 * 1024;
}

uint shared_address(const local uchar* pointer) {
  return (uint)(size_t)pointer;
}

/// Of 8 or 16 bytes, which are zeros unless the source `exists`. Turing has no asynchronous copies.
void start_copy(local uchar* to, const global ushort* from, bool exists, int bytes) {
#if ARCHITECTURE >= 80
  const int read = exists ? bytes : 0;
  if (bytes == 8) {
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;"
                     :
                     : "r"(shared_address(to)), "l"(from), "r"(read)
                     : "memory");
  } else {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :
                     : "r"(shared_address(to)), "l"(from), "r"(read)
                     : "memory");
  }
#else
  if (bytes == 8) {
    *(local uint2*)to = exists ? *(const global uint2*)from : (uint2)0;
  } else {
    *(local uint4*)to = exists ? *(const global uint4*)from : (uint4)0;
  }
#endif
}

void end_stage(void) {
#if ARCHITECTURE >= 80
  __asm__ volatile("cp.async.commit_group;" : : : "memory");
#endif
}

void await_oldest_stage(void) {
#if ARCHITECTURE >= 80
  __asm__ volatile("cp.async.wait_group %0;" : : "n"(STAGES - 2) : "memory");
#endif
  barrier(CLK_LOCAL_MEM_FENCE);
}

/// Four matrices of 8 x 8. Each item names one row.
uint4 load_matrices(const local uchar* row, bool transposed) {
  uint x, y, z, w;
#define LDMATRIX(how)                                                                        \
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                   : "=r"(x), "=r"(y), "=r"(z), "=r"(w)                                      \
                   : "r"(shared_address(row))                                                \
                   : "memory")
  if (transposed) {
    LDMATRIX(".trans");
  } else {
    LDMATRIX("");
  }
  return (uint4)(x, y, z, w);
}

/// sums (16 x 8) + a (16 x 16) · b (16 x 8), all spread over the warp.
float4 multiply_fragments(float4 sums, uint4 a, uint2 b) {
  float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
  __asm__ volatile(
#if ARCHITECTURE >= 80
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#else
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
      : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (float4)(x, y, z, w);
}

/// Two rows of a block, and the 16 rows of the tile that the warp has with them.
void multiply_rows(float4* rows, uint4 a, uint4 b) {
  const float4 first = multiply_fragments((float4)(rows[0].lo, rows[1].lo), a, b.lo);
  const float4 second = multiply_fragments((float4)(rows[0].hi, rows[1].hi), a, b.hi);
  rows[0] = (float4)(first.lo, second.lo);
  rows[1] = (float4)(first.hi, second.hi);
}

void multiply_stage(const local uchar* stage, Sums* sums) {
  const uint chunk = WARP_LANE / 16 * CHUNK_BYTES;
  const uint left = (WARP / WARPS_ACROSS * ROW_QUADS * 32 + WARP_LANE % 16) * ROW_BYTES + chunk;
  const uint right = (WARP % WARPS_ACROSS * COLUMN_QUADS * STAGE + WARP_LANE % 16) * TERM_BYTES + chunk;
  UNROLL
  for (int term = 0; term < STAGE; term += 16) {
    uint4 a[2 * ROW_QUADS], b[COLUMN_QUADS];
    UNROLL
    for (int i = 0; i < 2 * ROW_QUADS; ++i) {
      a[i] = load_matrices(stage + swizzled(left, 16 * i * ROW_BYTES + 2 * term, ROW_BYTES), false);
    }
    UNROLL
    for (int j = 0; j < COLUMN_QUADS; ++j) {
      b[j] = load_matrices(stage + LEFT_BYTES + swizzled(right, (j * STAGE + term) * TERM_BYTES, TERM_BYTES), true);
    }
    FOR_EACH_BLOCK (i, j) {
      multiply_rows(sums->blocks[i][j].rows, a[2 * i], b[j]);
      multiply_rows(sums->blocks[i][j].rows + 2, a[2 * i + 1], b[j]);
    }
  }
}

/// A Window in the form that takes the fewest instructions for each copy.
typedef struct {
  int corner;
  uint inside;  ///< A bit for each of its rows and columns that lies in the image.
} Reach;

uint row_bit(int i) {
  return 1U << min(i, kLargestMmaWindow);
}

uint column_bit(int j) {
  return 2U << kLargestMmaWindow << j;
}

/// That takes divisions, so the items that share a row do it only once.
void find_reaches(Gemm job, Tile tile, View input, local Reach* room, Reach* own) {
  for (int row = LANE; row < TILE_ROWS; row += ITEMS) {
    const Window window = window_of(job, tile, input, shuffled_row(row));
    Reach reach = {window.corner, 0};
#pragma unroll 1
    for (int k = 0; k < max(job.op.size.height, job.op.size.width); ++k) {
      if (k < job.op.size.height && (uint)(window.top + k * job.op.dilation) < input.shape.height)
        reach.inside |= row_bit(k);
      if ((uint)(window.left + k * job.op.dilation) < input.shape.width) reach.inside |= column_bit(k);
    }
    room[row] = reach;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLL
  for (int i = 0; i < LEFT_COPIES; ++i) own[i] = room[(i * ITEMS + LANE) / (STAGE / PIECE)];
  barrier(CLK_LOCAL_MEM_FENCE);
}

/// What an item copies for the next stage.
typedef struct {
  Reach reaches[LEFT_COPIES];
  Cursor cursor;
  const global ushort* weights[RIGHT_COPIES];
} Sources;

void copy_stage(Gemm job, Tensor input, Sources* sources, local uchar* stage) {
  const global ushort* values = (const global ushort*)input.data + offset_of(job, input.view, sources->cursor);
  const uint tap = row_bit(sources->cursor.i) | column_bit(sources->cursor.j);
  UNROLL
  for (int i = 0; i < LEFT_COPIES; ++i) {
    start_copy(stage + swizzled(2 * PIECE * LANE, 2 * PIECE * ITEMS * i, ROW_BYTES),
               values + sources->reaches[i].corner, (tap & ~sources->reaches[i].inside) == 0, 2 * PIECE);
  }
  UNROLL
  for (int i = 0; i < RIGHT_COPIES; ++i) {
    start_copy(stage + LEFT_BYTES + swizzled(CHUNK_BYTES * LANE, CHUNK_BYTES * ITEMS * i, TERM_BYTES),
               sources->weights[i], true, CHUNK_BYTES);
    sources->weights[i] += STAGE * kPanel;
  }
  sources->cursor = next_stage(job, sources->cursor);
}

/// The terms and the slices are whole stages.
KERNEL(ITEMS) convolve(CONVOLVE_ARGUMENTS) {
  local uchar stages[STAGES * STAGE_BYTES] __attribute__((aligned(128)));
  const Tile tile = tile_of(job, THIS_GROUP);
  const Biases biases = biases_of(job, tile, POINTER(float, bias));

  Sources sources;
  find_reaches(job, tile, input_view, (local Reach*)stages, sources.reaches);
  sources.cursor = cursor_at(job, tile.begin + LANE % (STAGE / PIECE) * PIECE);
  UNROLL
  for (int i = 0; i < RIGHT_COPIES; ++i) {
    // Panels past the last repeat it, and are not stored.
    const uint chunk = i * ITEMS + LANE;
    const int column = min(tile.column + (int)(chunk / (2 * STAGE)) * kPanel, (job.columns - 1) & -kPanel);
    sources.weights[i] =
        POINTER(ushort, panels) + panel_index(job, tile.group, tile.begin + chunk / 2 % STAGE, column) + chunk % 2 * 8;
  }

  Sums sums;
  FOR_EACH_BLOCK (i, j) sums.blocks[i][j] = zero_block();
  const int lead = (STAGES - 1) * STAGE;
  uint place = 0;
  for (int term = tile.begin; term < tile.end + lead; term += STAGE) {
    if (term >= tile.begin + lead) await_oldest_stage();
    if (term < tile.end) copy_stage(job, IMAGE(input, 0), &sources, stages + place);
    end_stage();
    place = place == (STAGES - 1) * STAGE_BYTES ? 0 : place + STAGE_BYTES;
    if (term >= tile.begin + lead) multiply_stage(stages + place, &sums);
  }
  finish_tile(job, tile, IMAGE(other, 0), IMAGE(output, 0), biases, POINTER(float4, slices), &sums);
}
