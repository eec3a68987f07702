// What the tiled kernels of gemm.cl and mma.cl share with the small ones of panels.cl.

/// Four rows of four columns of a GEMM.
typedef struct {
  float4 rows[4];
} Block;

Block zero_block(void) {
  const Block block = {{(float4)0, (float4)0, (float4)0, (float4)0}};
  return block;
}

typedef struct {
  int image, y, x;
} Position;

/// Of the convolution's output, before any pooling. With pooling, four neighbours make up a window.
Position position_of(Gemm job, uint pixel) {
  const int pooled = job.op.epilogue.pool;
  const uint width = job.output.width >> pooled;
  const uint plane = width * (job.output.height >> pooled);
  const uint window = pixel >> 2 * pooled;
  const Position position = {window / plane, (window % plane / width << pooled) + (pixel >> 1 & pooled),
                             (window % plane % width << pooled) + (pixel & pooled)};
  return position;
}

/// So many pixels on, without pooling and without a division.
Position advanced(Gemm job, Position p, int pixels) {
  for (p.x += pixels; p.x >= job.output.width; p.x -= job.output.width) {
    p.y = p.y + 1 == job.output.height ? 0 : p.y + 1;
    p.image += p.y == 0;
  }
  return p;
}

/// A convolution's weights are [group][panel][term][kPanel filters], with zeros up to a multiple of kPanel terms.
int panel_index(Gemm job, int group, int term, int filter) {
  const int panel = group * ceil_div(job.columns, kPanel) + filter / kPanel;
  return (panel * ceil_div(job.terms, kPanel) * kPanel + term) * kPanel + filter % kPanel;
}

/// In quads. Slices are [slice][group][row][column], in whole blocks.
int slice_index(Gemm job, int slice, int group, int row, int column) {
  return ((slice * job.op.groups + group) * ceil_div(job.rows, 4) * 4 + row) * ceil_div(job.columns, 4) + column / 4;
}

/// A convolution's epilogue. The images of a channels-last tensor follow each other, so a row needs no position.
void finish_block(Gemm job, Tensor other, Tensor output, float4 biases, int group, int row, int column, Block sums) {
  if (row >= job.rows || column >= job.columns) return;
  const Epilogue epilogue = job.op.epilogue;
  const int c = group * job.columns + column;
  // Before any store, which a load could not overtake.
  Block residuals = zero_block();
  UNROLL
  for (int r = 0; r < 4; ++r) {
    if (!epilogue.residual) continue;
    const int pixel = min(row + r, job.rows - 1);
    residuals.rows[r] =
        load_pack(other.data, other.view.is_half, other.view.offset + pixel * other.view.pixel_stride + c);
  }
  float4 largest;
  UNROLL
  for (int r = 0; r < 4; ++r) {
    if (row + r >= job.rows) return;
    float4 value = activate(epilogue.activation, sums.rows[r] + biases);
    if (epilogue.residual) value = activate(epilogue.after_residual, value + residuals.rows[r]);
    largest = r == 0 || !epilogue.pool ? value : greater(largest, value);
    if (epilogue.pool && r < 3) continue;
    const int pixel = epilogue.pool ? row / 4 : row + r;
    store_pack(output.data, output.view.is_half, output.view.offset + pixel * output.view.pixel_stride + c, largest);
  }
}
