// The small kernels before and after a GEMM.

/// Puts a trainable kernel into panels. An item is a quad of filters in one term.
KERNEL(GROUP) pack_panels(int first_group, Gemm job, int channels, ADDRESS(weights), ADDRESS(panels)) {
  const int terms = ceil_div(job.terms, kPanel) * kPanel;
  const int term = THIS_ITEM / (kPanel / 4) % terms;
  const int panel = THIS_ITEM / (kPanel / 4) / terms;
  const int group = panel / ceil_div(job.columns, kPanel);
  const int first = panel % ceil_div(job.columns, kPanel) * kPanel + THIS_ITEM % (kPanel / 4) * 4;
  if (group >= job.op.groups) return;
  const int c = term % job.channels;
  float4 value = 0;
  for (int column = min(first + 4, job.columns) - 1; column >= first && term < job.terms && c < channels; --column) {
    const FilterWeights filter = filter_weights(job.op, channels, group * job.columns + column);
    const int index = weight_index(filter, c, term / job.channels);
    value = (float4)(POINTER(float, weights)[index], value.xyz);
  }
  POINTER(float4, panels)[THIS_ITEM] = value;
}

float4 sum_of_slices(Gemm job, const global float4* slices, int group, int row, int column) {
  const global float4* first = slices + slice_index(job, 0, group, row, column);
  const int stride = slice_index(job, 1, 0, 0, 0);
  const int count = ceil_div(job.terms, job.slice_terms);
  float4 sum = 0;
#pragma unroll 4
  for (int slice = 0; slice < count; ++slice) sum += first[slice * stride];
  return sum;
}

/// An item is a block.
KERNEL(GROUP)
finish_convolve(int first_group, Gemm job, TENSOR(other), TENSOR(output), ADDRESS(bias), ADDRESS(slices)) {
  const int column_quads = ceil_div(job.columns, 4);
  const int row_quads = ceil_div(job.rows, 4);
  const int column = THIS_ITEM % column_quads * 4;
  const int row = THIS_ITEM / column_quads % row_quads * 4;
  const int group = THIS_ITEM / column_quads / row_quads;
  if (group >= job.op.groups) return;
  const float4 biases = gather_pack(POINTER(float, bias), 1, group * job.columns + column, job.op.filters);
  // All four rows in one loop, so that their loads are under way together.
  const int count = ceil_div(job.terms, job.slice_terms);
  Block sums = zero_block();
#pragma unroll 4
  for (int slice = 0; slice < count; ++slice) {
    UNROLL
    for (int r = 0; r < 4; ++r)
      sums.rows[r] += POINTER(float4, slices)[slice_index(job, slice, group, row + r, column)];
  }
  finish_block(job, IMAGE(other, 0), IMAGE(output, 0), biases, group, row, column, sums);
}

/// An item is a quad of filters for one weight of each. Neighbouring items have neighbouring weights.
KERNEL(GROUP) finish_weight_gradient(int first_group, Gemm job, int channels, ADDRESS(slices), ADDRESS(deltas)) {
  const int taps = job.op.size.height * job.op.size.width;
  const int weights = channels * taps;
  const int weight = THIS_ITEM % weights;
  const int column = THIS_ITEM / weights % ceil_div(job.columns, 4) * 4;
  const int group = THIS_ITEM / weights / ceil_div(job.columns, 4);
  if (group >= job.op.groups) return;
  const int row = weight % taps * job.channels + weight / taps;
  add_to_pack(POINTER(float, deltas) + group * job.columns * weights + weight, weights, column, job.columns,
              sum_of_slices(job, POINTER(float4, slices), group, row, column));
}
