// ops/derivatives.h, in its order. `op` is the forward operation, and `in.input` the delta of its output.

uint scramble(uint v) {
  v = (v ^ v >> 16) * 0x85EBCA6BU;
  v = (v ^ v >> 13) * 0xC2B2AE35U;
  return v ^ v >> 16;
}

FOR_EACH_ELEMENT(dropout, Dropout) {
  const global Controls* controls = (const global Controls*)in.parameters[0];
  const uint key = scramble(scramble((uint)controls->seed_low + (op.salt << 24)) ^ (uint)controls->seed_high) +
                   scramble(scramble(op.salt) + in.input.image);
  const uint draw = scramble(key + flat_index(in.output.shape, c, y, x) * 0x9E3779B9U) >> 8;
  return at(in.input, c, y, x) * (draw < (uint)(op.probability * (1 << 24)) ? 0 : 1 / (1 - op.probability));
}

int position_at(int offset, int stride, int extent) {
  return offset >= 0 && offset % stride == 0 && offset / stride < extent ? offset / stride : -1;
}

FOR_EACH_ELEMENT(embed, Embed) {
  const Shape from = in.input.shape;
  const int channel = position_at(c - op.first_channel, 1, from.channels);
  const int row = position_at(y - op.top, op.stride.height, from.height);
  const int column = position_at(x - op.left, op.stride.width, from.width);
  return channel < 0 || row < 0 || column < 0 ? 0 : op.scale * at(in.input, channel, row, column);
}

FOR_EACH_ELEMENT(interleave, Interleave) {
  y += op.offset;
  x += op.offset;
  const int phase = y % op.stride * op.stride + x % op.stride;
  return at_or_zero(in.input, phase * op.shape.channels + c, y / op.stride, x / op.stride);
}

FOR_EACH_ELEMENT(reshape, Reshape) {
  return at_flat(in.input, flat_index(op.shape, c, y, x));
}

FOR_EACH_QUAD(activation_gradient, Activate) {
  return quad_at(in.input, c, y, x) * slope(op.activation, quad_at(in.other, c, y, x));
}

FOR_EACH_QUAD(batch_norm_gradient, BatchNorm) {
  const int channels = in.output.shape.channels;
  const ChannelNorm norm = channel_norm(in, c);
  const float4 normalized = (quad_at(in.other, c, y, x) - norm.mean) * norm.inverse_deviation;
  const float4 delta = quad_at(in.input, c, y, x) * slope(op.activation, norm.scale * normalized + norm.bias);
  return norm.scale * norm.inverse_deviation *
         (delta - parameter_quad(in, 4, c) - normalized * gather_quad(in.parameters[4] + channels, 1, c, channels));
}

FOR_EACH_ELEMENT(normalize_channels_gradient, NormalizeChannels) {
  const Normalizer normalizer = normalizer_at(op, in.other, y, x);
  float through_sum = 0;
  for (int k = 0; k < in.output.shape.channels; ++k) {
    through_sum += at(in.input, k, y, x) * channel_share(op, normalizer, at(in.other, k, y, x)) / normalizer.sum;
  }
  const float v = at(in.other, c, y, x);
  const float share_slope = op.kind == Normalize_relu ? v > 0 : channel_share(op, normalizer, v);
  return (at(in.input, c, y, x) - through_sum) * share_slope / normalizer.sum;
}

Span windows_over(int position, int before, int size, int stride, int windows) {
  return span(ceil_div(max(position + before - size + 1, 0), stride), min((position + before) / stride + 1, windows));
}

/// For each channel, whether (y, x) is not the first largest of a window.
int4 loses_window(Tensor input, Span rows, Span columns, int c, int y, int x) {
  const float4 own = quad_at(input, c, y, x);
  int4 loses = 0;
  for (int i = rows.begin; i < rows.end && !all(loses); ++i) {
    for (int j = columns.begin; j < columns.end; ++j) {
      const float4 rival = quad_at(input, c, i, j);
      loses |= i < y || (i == y && j < x) ? rival >= own : rival > own;
    }
  }
  return loses;
}

FOR_EACH_QUAD(pool_gradient, Pool) {
  const Span down = windows_over(y, op.padding / 2, op.size, op.stride.height, in.input.shape.height);
  const Span across = windows_over(x, op.padding / 2, op.size, op.stride.width, in.input.shape.width);
  float4 sum = 0;
  for (int i = down.begin; i < down.end; ++i) {
    for (int j = across.begin; j < across.end; ++j) {
      const Span rows = pool_span(op, i, op.stride.height, in.output.shape.height);
      const Span columns = pool_span(op, j, op.stride.width, in.output.shape.width);
      const float4 delta = quad_at(in.input, c, i, j);
      if (op.kind == Pool_average) {
        sum += delta / (float)area(rows, columns);
      } else {
        sum += loses_window(in.other, rows, columns, c, y, x) ? (float4)0 : delta;
      }
    }
  }
  return sum;
}

FOR_EACH_ELEMENT(channel_max_gradient, ChannelMax) {
  const int group = c % op.channels;
  int winner = group;
  for (int k = group; k < in.output.shape.channels; k += op.channels) {
    if (at(in.other, k, y, x) > at(in.other, winner, y, x)) winner = k;
  }
  return winner == c ? at(in.input, group, y, x) : 0;
}

FOR_EACH_ELEMENT(local_convolution_gradient, LocalConvolution) {
  const Span down = windows_over(y, op.padding, op.size, op.stride, op.output.height);
  const Span across = windows_over(x, op.padding, op.size, op.stride, op.output.width);
  float sum = 0;
  for (int i = down.begin; i < down.end; ++i) {
    for (int j = across.begin; j < across.end; ++j) {
      const int tap = (y + op.padding - i * op.stride) * op.size + x + op.padding - j * op.stride;
      for (int f = 0; f < op.filters; ++f) {
        const int row = (i * op.output.width + j) * op.filters + f;
        sum += in.parameters[0][(row * in.output.shape.channels + c) * op.size * op.size + tap] * at(in.input, f, i, j);
      }
    }
  }
  return sum;
}

FOR_EACH_QUAD(global_average_gradient, GlobalAverage) {
  return quad_at(in.input, c, 0, 0) / (float)pixels(in.output.shape);
}

FOR_EACH_ELEMENT(add_gradient, Add) {
  const Shape sum = in.input.shape;
  const int down = max(1, in.output.shape.width / sum.width);
  const int up = max(1, sum.width / in.output.shape.width);
  const int row = position_at(y, down, ceil_div(sum.height, up));
  const int column = position_at(x, down, ceil_div(sum.width, up));
  if (c >= sum.channels || row < 0 || column < 0) return 0;
  return (op.weighted ? in.parameters[0][c] : 1) * at(in.input, c, row * up, column * up);
}

Span repeated(int position, int extent, int full) {
  return extent == 1 ? span(0, full) : span(position, position + 1);
}

FOR_EACH_ELEMENT(multiply_gradient, Multiply) {
  const Span channels = repeated(c, in.output.shape.channels, in.input.shape.channels);
  const Span rows = repeated(y, in.output.shape.height, in.input.shape.height);
  const Span columns = repeated(x, in.output.shape.width, in.input.shape.width);
  float sum = 0;
  for (int k = channels.begin; k < channels.end; ++k) {
    for (int i = rows.begin; i < rows.end; ++i) {
      for (int j = columns.begin; j < columns.end; ++j) sum += at(in.input, k, i, j) * at(in.other, k, i, j);
    }
  }
  return sum;
}

FOR_EACH_ELEMENT(reorg_gradient, Reorg) {
  const int s = op.stride;
  const Shape shape = in.output.shape;
  const int flat = flat_index(shape, c, y, x);
  const int column = flat % (shape.width * s);
  const int row = flat / (shape.width * s) % (shape.height * s);
  const int channel = (row % s * s + column % s) * (shape.channels / (s * s)) + flat / (pixels(shape) * s * s);
  return at_flat(in.input, flat_index(shape, channel, row / s, column / s));
}

FOR_EACH_ELEMENT(softmax_gradient, Softmax) {
  const int i = flat_index(in.output.shape, c, y, x);
  const Span run = softmax_run(op, in.parameters[0], in.other.shape.channels, i);
  float through_sum = 0;
  for (int k = run.begin; k < run.end; ++k) through_sum += at(in.input, k, 0, 0) * at(in.other, k, 0, 0);
  return at(in.other, i, 0, 0) * (at(in.input, i, 0, 0) - through_sum) / op.temperature;
}
