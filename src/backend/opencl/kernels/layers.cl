// ops/evaluate.h, in its order.

/// Σ weight·input over a window. The weights of a channel's taps start at `weights[channel·channel_stride]`.
float window_sum(Tensor input, const global float* weights, int channel_stride, int tap_stride, int first_channel,
                 int channels, Size size, int top, int left, int dilation) {
  float sum = 0;
  for (int c = 0; c < channels; ++c) {
    float channel_sum = 0;
    for (int i = 0, tap = 0; i < size.height; ++i) {
      for (int j = 0; j < size.width; ++j, ++tap) {
        channel_sum += weights[c * channel_stride + tap * tap_stride] *
                       at_or_zero(input, first_channel + c, top + i * dilation, left + j * dilation);
      }
    }
    sum += channel_sum;
  }
  return sum;
}

/// Without pooling, which only product.cl fuses.
float4 finish_convolution(Convolution op, Operands in, int c, int y, int x, float4 sum) {
  const float4 value = activate(op.epilogue.activation, sum + gather_quad(in.parameters[1], 1, c, op.filters));
  return op.epilogue.residual ? activate(op.epilogue.after_residual, value + quad_at(in.other, c, y, x)) : value;
}

/// For groups that are no multiple of four channels.
FOR_EACH_QUAD(convolution, Convolution) {
  const int channels = in.input.shape.channels / op.groups;
  float4 sums = 0;
  for (int filter = min(c + 4, op.filters) - 1; filter >= c; --filter) {
    const FilterWeights weights = filter_weights(op, channels, filter);
    const float sum = window_sum(in.input, in.parameters[0] + weights.first, weights.channel_stride, weights.tap_stride,
                                 filter / (op.filters / op.groups) * channels, channels, op.size,
                                 y * op.stride.height - op.padding, x * op.stride.width - op.padding, op.dilation);
    sums = (float4)(sum, sums.xyz);
  }
  return finish_convolution(op, in, c, y, x, sums);
}

FOR_EACH_QUAD(depthwise_convolution, Convolution) {
  const int taps = op.size.height * op.size.width;
  float4 sum = 0;
  for (int i = 0, tap = 0; i < op.size.height; ++i) {
    for (int j = 0; j < op.size.width; ++j, ++tap) {
      sum += gather_quad(in.parameters[0] + (op.transposed ? taps - 1 - tap : tap), taps, c, op.filters) *
             quad_or_zero(in.input, c, y * op.stride.height - op.padding + i * op.dilation,
                          x * op.stride.width - op.padding + j * op.dilation);
    }
  }
  return finish_convolution(op, in, c, y, x, sum);
}

FOR_EACH_ELEMENT(local_convolution, LocalConvolution) {
  const int channels = in.input.shape.channels;
  const int position = y * op.output.width + x;
  const int taps = op.size * op.size;
  const Size window = {op.size, op.size};
  return in.parameters[1][c * pixels(in.output.shape) + position] +
         window_sum(in.input, in.parameters[0] + (position * op.filters + c) * channels * taps, taps, 1, 0, channels,
                    window, y * op.stride - op.padding, x * op.stride - op.padding, 1);
}

FOR_EACH_QUAD(batch_norm, BatchNorm) {
  const ChannelNorm norm = channel_norm(in, c);
  return activate(op.activation,
                  norm.scale * ((quad_at(in.input, c, y, x) - norm.mean) * norm.inverse_deviation) + norm.bias);
}

FOR_EACH_QUAD(activation, Activate) {
  return activate(op.activation, quad_at(in.input, c, y, x));
}

FOR_EACH_ELEMENT(normalize_channels, NormalizeChannels) {
  const Normalizer normalizer = normalizer_at(op, in.input, y, x);
  return channel_share(op, normalizer, at(in.input, c, y, x)) / normalizer.sum;
}

FOR_EACH_QUAD(sign, Sign) {
  return quad_or_zero(in.input, c, y - op.border, x - op.border) > 0 ? (float4)1 : (float4)-1;
}

FOR_EACH_QUAD(pool, Pool) {
  const Span rows = pool_span(op, y, op.stride.height, in.input.shape.height);
  const Span columns = pool_span(op, x, op.stride.width, in.input.shape.width);
  float4 largest = -FLT_MAX;
  float4 sum = 0;
  for (int i = rows.begin; i < rows.end; ++i) {
    for (int j = columns.begin; j < columns.end; ++j) {
      const float4 value = quad_at(in.input, c, i, j);
      largest = GREATER(largest, value);
      sum += value;
    }
  }
  return op.kind == Pool_max ? largest : sum / (float)area(rows, columns);
}

FOR_EACH_QUAD(global_average, GlobalAverage) {
  float4 sum = 0;
  for (int i = 0; i < in.input.shape.height; ++i) {
    float4 row_sum = 0;
    for (int j = 0; j < in.input.shape.width; ++j) row_sum += quad_at(in.input, c, i, j);
    sum += row_sum;
  }
  return sum / (float)pixels(in.input.shape);
}

FOR_EACH_ELEMENT(channel_max, ChannelMax) {
  float largest = at(in.input, c, y, x);
  for (int k = c + op.channels; k < in.input.shape.channels; k += op.channels) {
    largest = GREATER(largest, at(in.input, k, y, x));
  }
  return largest;
}

FOR_EACH_QUAD(add, Add) {
  const float4 first = quad_at(in.input, c, y, x);
  const float4 second = shortcut_source(in.other, in.output.shape, c, y, x);
  return activate(op.activation,
                  op.weighted ? parameter_quad(in, 0, c) * first + parameter_quad(in, 1, c) * second : first + second);
}

FOR_EACH_QUAD(multiply, Multiply) {
  const Shape factors = in.input.shape;
  const bool one_channel = factors.channels == 1;
  const float4 factor = quad_at(in.input, one_channel ? 0 : c, factors.height == 1 ? 0 : y, factors.width == 1 ? 0 : x);
  return activate(op.activation, (one_channel ? factor.xxxx : factor) * quad_at(in.other, c, y, x));
}

FOR_EACH_QUAD(upsample, Upsample) {
  return op.scale * quad_at(in.input, c, y / op.stride, x / op.stride);
}

FOR_EACH_QUAD(downsample, Downsample) {
  float4 sum = 0;
  for (int i = 0; i < op.stride; ++i) {
    for (int j = 0; j < op.stride; ++j) sum += quad_at(in.input, c, y * op.stride + i, x * op.stride + j);
  }
  return op.scale * sum;
}

FOR_EACH_ELEMENT(reorg, Reorg) {
  const int s = op.stride;
  const Shape from = in.input.shape;
  if (op.reverse) return at(in.input, (y % s * s + x % s) * in.output.shape.channels + c, y / s, x / s);
  if (!op.yolov2_order) {
    const int offset = c / from.channels;
    return at(in.input, c % from.channels, y * s + offset / s, x * s + offset % s);
  }
  const int flat = flat_index(in.output.shape, c, y, x);
  const int channel = flat / pixels(from);
  const int channels = from.channels / (s * s);
  const int offset = channel / channels;
  const int row = flat / from.width % from.height * s + offset / s;
  const int column = flat % from.width * s + offset % s;
  return at_flat(in.input, (channel % channels * from.height * s + row) * from.width * s + column);
}

FOR_EACH_QUAD(crop, Crop) {
  const Shape from = in.input.shape;
  const float4 value =
      quad_at(in.input, c, y + (from.height - op.size.height) / 2, x + (from.width - op.size.width) / 2);
  return op.to_signed ? 2 * value - 1 : value;
}

/// For a tree, whose runs are short.
FOR_EACH_ELEMENT(softmax, Softmax) {
  const Span run = softmax_run(op, in.parameters[0], in.output.shape.channels, c);
  float largest = -FLT_MAX;
  float sum = 0;
  for (int i = run.begin; i < run.end; ++i) largest = fmax(largest, at_flat(in.input, i) / op.temperature);
  for (int i = run.begin; i < run.end; ++i) sum += exp(at_flat(in.input, i) / op.temperature - largest);
  return exp(at_flat(in.input, c) / op.temperature - largest) / sum;
}

/// A work-group shares each run, where an item for each element would go through all of it.
KERNEL(GROUP) run_long_softmax(STEP_ARGUMENTS(Softmax)) {
  local float2 shares[GROUP];
  const Operands in = OPERANDS(THIS_GROUP / op.groups);
  const int channels = in.output.shape.channels;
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
    put(in.output, i, 0, 0, i < run.end ? exp(at_flat(in.input, i) / op.temperature - largest) / sum : 0);
  }
}

FOR_EACH_QUAD(constant, Constant) {
  return gather_quad(in.parameters[0] + y * op.shape.width + x, pixels(op.shape), c, op.shape.channels);
}

FOR_EACH_ELEMENT(head, Head) {
  const bool flat = op.kind == Head_detection;
  if (flat && c >= op.side * op.side * op.classes) return at_flat(in.input, c);
  const int index =
      flat ? c / op.classes * op.anchors : (y * in.output.shape.width + x) * op.anchors + c / slot_fields(op);
  const int k = flat ? c % op.classes : c % slot_fields(op) - box_fields(op) - 1;
  Slot slot = slot_at(op, in.parameters[0], in.input, index);
  return k < 0 ? field(&slot, c % slot_fields(op)) : class_field(&slot, k);
}

FOR_EACH_QUAD(copy, Copy) {
  return quad_at(in.input, c, y, x);
}
