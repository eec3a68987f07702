// ops/reductions.h, in its order.

/// Sums `name_term(op, in, i, y, x)` over all images and all pixels of the first input, for each item `i`. One kernel
/// sums `slices` shares of the pixels, and another adds those up and hands the total to `name_store(op, in, i, sum)`.
#define SUM_OVER_PIXELS(name, Op)                                                                  \
  KERNEL(GROUP) run_##name(STEP_ARGUMENTS(Op)) {                                                   \
    if (THIS_ITEM >= items * slices) return;                                                       \
    Operands in = OPERANDS(0);                                                                     \
    const uint plane = pixels(in.input.shape);                                                     \
    const uint width = in.input.shape.width;                                                       \
    float8 sum = 0;                                                                                \
    for (uint pixel = THIS_ITEM / items; pixel < batch * plane; pixel += slices) {                 \
      in.input.image = in.other.image = pixel / plane;                                             \
      sum += name##_term(op, in, THIS_ITEM % items, pixel % plane / width, pixel % plane % width); \
    }                                                                                              \
    POINTER(float8, scratch)[THIS_ITEM] = sum;                                                     \
  }                                                                                                \
  KERNEL(GROUP) finish_##name(STEP_ARGUMENTS(Op)) {                                                \
    local float8 room[GROUP + SHARES];                                                             \
    float8 sum = 0;                                                                                \
    for (int slice = LANE; slice < slices; slice += GROUP) {                                       \
      sum += POINTER(float8, scratch)[slice * items + THIS_GROUP];                                 \
    }                                                                                              \
    sum = group_sum(room, sum);                                                                    \
    const Operands in = OPERANDS(0);                                                               \
    if (LANE == 0) name##_store(op, in, THIS_GROUP, sum);                                          \
  }

float8 only(float4 term) {
  return (float8)(term, (float4)0);
}

float values_in_channel(Operands in) {
  return in.batch * pixels(in.input.shape);
}

// In the next three, an item is a quad of channels.

float8 batch_mean_term(BatchStatistics op, Operands in, int i, int y, int x) {
  return only(quad_at(in.input, 4 * i, y, x));
}

void batch_mean_store(BatchStatistics op, Operands in, int i, float8 sum) {
  scatter_quad(in.parameters[0], 1, 4 * i, op.count, sum.lo / values_in_channel(in));
}

SUM_OVER_PIXELS(batch_mean, BatchStatistics)

float8 batch_variance_term(BatchStatistics op, Operands in, int i, int y, int x) {
  const float4 distance = quad_at(in.input, 4 * i, y, x) - parameter_quad(in, 0, 4 * i);
  return only(distance * distance);
}

void batch_variance_store(BatchStatistics op, Operands in, int i, float8 sum) {
  const int c = 4 * i;
  const float count = values_in_channel(in);
  const float rate = BatchStatistics_kRollingRate;
  scatter_quad(in.parameters[1], 1, c, op.count, sum.lo / count);
  add_to_quad(in.parameters[2], 1, c, op.count, rate * (parameter_quad(in, 0, c) - parameter_quad(in, 2, c)));
  add_to_quad(in.parameters[3], 1, c, op.count, rate * (sum.lo / fmax(count - 1, 1) - parameter_quad(in, 3, c)));
}

SUM_OVER_PIXELS(batch_variance, BatchStatistics)

float8 batch_norm_sums_term(BatchNormSums op, Operands in, int i, int y, int x) {
  const ChannelNorm norm = channel_norm(in, 4 * i);
  const float4 normalized = (quad_at(in.other, 4 * i, y, x) - norm.mean) * norm.inverse_deviation;
  const float4 delta = quad_at(in.input, 4 * i, y, x) * slope(op.activation, norm.scale * normalized + norm.bias);
  return (float8)(delta, delta * normalized);
}

void batch_norm_sums_store(BatchNormSums op, Operands in, int i, float8 sum) {
  scatter_quad(in.parameters[4], 1, 4 * i, op.count, sum.lo / values_in_channel(in));
  scatter_quad(in.parameters[4] + op.count, 1, 4 * i, op.count, sum.hi / values_in_channel(in));
  add_to_quad(in.parameters[5], 1, 4 * i, op.count, sum.hi);
  add_to_quad(in.parameters[6], 1, 4 * i, op.count, sum.lo);
}

SUM_OVER_PIXELS(batch_norm_sums, BatchNormSums)

/// Where a tap of the window for output (y, x) lies in the input, as (y, x).
int2 tap_position(Convolution op, int tap, int y, int x) {
  return (int2)(y * op.stride.height, x * op.stride.width) - op.padding +
         (int2)(tap / op.size.width, tap % op.size.width) * op.dilation;
}

/// For groups that are no multiple of four channels. An item is a weight.
float8 kernel_gradient_term(Convolution op, Operands in, int weight, int y, int x) {
  const int taps = op.size.height * op.size.width;
  const int channels = in.other.shape.channels / op.groups;
  const int filter = weight / (channels * taps);
  const int channel = filter / (op.filters / op.groups) * channels + weight / taps % channels;
  const int2 source = tap_position(op, weight % taps, y, x);
  return at(in.input, filter, y, x) * at_or_zero(in.other, channel, source.s0, source.s1);
}

void kernel_gradient_store(Convolution op, Operands in, int weight, float8 sum) {
  in.parameters[0][weight] += sum.s0;
}

SUM_OVER_PIXELS(kernel_gradient, Convolution)

/// An item is a quad of channels in one tap.
float8 depthwise_kernel_gradient_term(Convolution op, Operands in, int i, int y, int x) {
  const int quads = ceil_div(op.filters, 4);
  const int2 source = tap_position(op, i / quads, y, x);
  return only(quad_at(in.input, i % quads * 4, y, x) * quad_or_zero(in.other, i % quads * 4, source.s0, source.s1));
}

void depthwise_kernel_gradient_store(Convolution op, Operands in, int i, float8 sum) {
  const int quads = ceil_div(op.filters, 4);
  add_to_quad(in.parameters[0] + i / quads, op.size.height * op.size.width, i % quads * 4, op.filters, sum.lo);
}

SUM_OVER_PIXELS(depthwise_kernel_gradient, Convolution)

FOR_EACH_ITEM(local_kernel_gradient, LocalConvolution) {
  const int taps = op.size * op.size;
  const int channels = in.other.shape.channels;
  const int row = i / (channels * taps);
  const int y = row / op.filters / op.output.width;
  const int x = row / op.filters % op.output.width;
  float sum = 0;
  for (; in.input.image < in.batch; in.other.image = ++in.input.image) {
    sum += at(in.input, row % op.filters, y, x) * at_or_zero(in.other, i / taps % channels,
                                                             y * op.stride - op.padding + i % taps / op.size,
                                                             x * op.stride - op.padding + i % op.size);
  }
  in.parameters[0][i] += sum;
}

FOR_EACH_ITEM(phase_kernels, PhaseKernels) {
  const int window = ceil_div(op.size, op.stride);
  const int filter = i / (window * window) % op.filters;
  const int channel = i / (window * window * op.filters) % op.channels;
  const int phase = i / (window * window * op.filters * op.channels);
  const int row = phase / op.stride + op.stride * (window - 1 - i / window % window);
  const int column = phase % op.stride + op.stride * (window - 1 - i % window);
  const int source = ((filter * op.channels + channel) * op.size + row) * op.size + column;
  in.parameters[1][i] = row < op.size && column < op.size ? in.parameters[0][source] : 0;
}

/// An item is a quad of channels.
float8 delta_sums_term(DeltaSums op, Operands in, int i, int y, int x) {
  const float4 delta = quad_at(in.input, 4 * i, y, x);
  return only(op.weighted ? delta * shortcut_source(in.other, in.input.shape, 4 * i, y, x) : delta);
}

void delta_sums_store(DeltaSums op, Operands in, int i, float8 sum) {
  add_to_quad(in.parameters[0], 1, 4 * i, op.count, sum.lo);
}

SUM_OVER_PIXELS(delta_sums, DeltaSums)

FOR_EACH_ITEM(element_delta_sums, DeltaSums) {
  float sum = 0;
  for (; in.input.image < in.batch; ++in.input.image) sum += at_flat(in.input, i);
  in.parameters[0][i] += sum;
}

#define LEAST_SHORTCUT_SHARE 0.001f

typedef struct {
  const global float* weights;
  float largest, sum;
} ShortcutColumn;

float shortcut_share(ShortcutFactors op, ShortcutColumn column, int operand) {
  const float weight = column.weights[operand * op.columns];
  return op.normalization == Shortcut_relu ? GREATER(weight, LEAST_SHORTCUT_SHARE) : exp(weight - column.largest);
}

ShortcutColumn shortcut_column(ShortcutFactors op, const global float* weights) {
  ShortcutColumn column = {weights, weights[0], 1e-4f};
  for (int i = 1; i < op.operands; ++i) column.largest = fmax(column.largest, weights[i * op.columns]);
  for (int i = 0; i < op.operands; ++i) column.sum += shortcut_share(op, column, i);
  return column;
}

float shortcut_factor(ShortcutFactors op, ShortcutColumn column) {
  if (op.normalization == Shortcut_none) return column.weights[op.operand * op.columns];
  return shortcut_share(op, column, op.operand) / column.sum;
}

FOR_EACH_ITEM(shortcut_factors, ShortcutFactors) {
  in.parameters[1][i] = shortcut_factor(op, shortcut_column(op, in.parameters[0] + i % op.columns));
}

FOR_EACH_ITEM(shortcut_weights_gradient, ShortcutFactors) {
  float delta = 0;
  for (int c = i; c < op.count; c += op.columns) {
    delta += in.parameters[2][c];
    in.parameters[2][c] = 0;
  }
  const ShortcutColumn column = shortcut_column(op, in.parameters[0] + i);
  for (int k = 0; k < op.operands; ++k) {
    const float own = k == op.operand;
    const float share_slope = op.normalization == Shortcut_relu ? column.weights[k * op.columns] > LEAST_SHORTCUT_SHARE
                                                                : shortcut_share(op, column, k);
    const float factor_slope =
        op.normalization == Shortcut_none ? own : share_slope * (own - shortcut_factor(op, column)) / column.sum;
    in.parameters[1][k * op.columns + i] += delta * factor_slope;
  }
}

FOR_EACH_ITEM(update, Update) {
  const UpdateControls now = *(const global UpdateControls*)in.parameters[0];
  float value = in.parameters[1][i];
  if (now.iteration >= op.first_iteration) {
    float velocity = in.parameters[3][i];
    const float delta = in.parameters[2][i] - op.decay * now.batch * value;
    const float rate = now.rate * op.rate_scale;
    if (op.adam) {
      const float squares = op.square_momentum * in.parameters[4][i] + (1 - op.square_momentum) * delta * delta;
      in.parameters[4][i] = squares;
      velocity = op.momentum * velocity + (1 - op.momentum) * delta;
      value += rate * velocity * now.velocity_correction / (sqrt(squares * now.square_correction) + op.epsilon);
    } else {
      value += rate / now.batch * (velocity + delta);
      velocity = op.momentum * (velocity + delta);
    }
    in.parameters[2][i] = 0;
    in.parameters[3][i] = velocity;
    if (op.clip > 0) value = LESSER(GREATER(value, -op.clip), op.clip);
  }
  if (op.averaged) {
    global float* average = (op.adam ? in.parameters[5] : in.parameters[4]) + i;
    *average = now.average_keep * *average + (1 - now.average_keep) * value;
    if (now.adopt_average != 0) value = *average;
  }
  in.parameters[1][i] = value;
}
