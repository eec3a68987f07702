// The forward operations that OpenCL does in its own way. The others are in ops/evaluate.h.

/// Without pooling, which only the tiled kernels fuse.
float4 finish_convolution(Convolution op, Operands in, int c, int y, int x, float4 sum) {
  const float4 value = activate(op.epilogue.activation, sum + gather_pack(in.parameters[1], 1, c, op.filters));
  return op.epilogue.residual ? activate(op.epilogue.after_residual, value + pack_at(in.other, c, y, x)) : value;
}

/// For groups that are no multiple of four channels.
NG_PACK(convolution, Convolution) {
  float4 sums = 0;
  for (int filter = min(c + 4, op.filters) - 1; filter >= c; --filter) {
    sums = (float4)(convolution_sum(op, in, filter, y, x), sums.xyz);
  }
  return finish_convolution(op, in, c, y, x, sums);
}

NG_PACK(depthwise_convolution, Convolution) {
  const int taps = op.size.height * op.size.width;
  float4 sum = 0;
  for (int i = 0, tap = 0; i < op.size.height; ++i) {
    for (int j = 0; j < op.size.width; ++j, ++tap) {
      sum += gather_pack(in.parameters[0] + (op.transposed ? taps - 1 - tap : tap), taps, c, op.filters) *
             pack_or_zero(in.input, c, y * op.stride.height - op.padding + i * op.dilation,
                          x * op.stride.width - op.padding + j * op.dilation);
    }
  }
  return finish_convolution(op, in, c, y, x, sum);
}

/// Each field on its own, without the slot that other heads need.
NG_PACK(yolo_head, Head) {
  float4 value = pack_at(in.input, c, y, x);
  UNROLL
  for (int k = 0; k < 4; ++k) {
    const FieldRule rule = yolo_field_rule(op, (c + k) % slot_fields(op));
    value = (float4)(value.yzw, (rule.logistic ? logistic(value.x) : value.x) * rule.scale + rule.shift);
  }
  return value;
}

/// A work-group shares each run, where an item for each element would go through all of it.
KERNEL(GROUP) run_long_softmax(STEP_ARGUMENTS(Softmax)) {
  local float2 shares[GROUP];
  const Operands in = OPERANDS(THIS_GROUP / op.groups);
  const int channels = in.output.channels;
  const Span run = softmax_run(op, 0, channels, THIS_GROUP % op.groups * (channels / op.groups));
  float largest = -FLT_MAX;
  float sum = 0;
  for (int i = run.begin + LANE; i < run.end; i += GROUP)
    largest = fmax(largest, at_flat(in.input, i) / op.temperature);
  for (int i = run.begin + LANE; i < run.end; i += GROUP) sum += exp(at_flat(in.input, i) / op.temperature - largest);
  shares[LANE] = (float2)(largest, sum);
  barrier(CLK_LOCAL_MEM_FENCE);
  sum = 0;
  for (int i = 0; i < GROUP; ++i) largest = fmax(largest, shares[i].x);
  for (int i = 0; i < GROUP; ++i) sum += shares[i].y * exp(shares[i].x - largest);
  for (int i = run.begin + LANE; i < run.end + (run.end == channels ? output_view.padding : 0); i += GROUP) {
    put(IMAGE(output, in.input.image), i, 0, 0,
        i < run.end ? exp(at_flat(in.input, i) / op.temperature - largest) / sum : 0);
  }
}
