// The long sums of ops/reductions.h, in single precision and shared among many work-items.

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
  return only(pack_at(in.input, 4 * i, y, x));
}

void batch_mean_store(BatchStatistics op, Operands in, int i, float8 sum) {
  scatter_pack(in.parameters[0], 1, 4 * i, op.count, sum.lo / values_in_channel(in));
}

SUM_OVER_PIXELS(batch_mean, BatchStatistics)

float8 batch_variance_term(BatchStatistics op, Operands in, int i, int y, int x) {
  const float4 distance = pack_at(in.input, 4 * i, y, x) - parameter_pack(in, 0, 4 * i);
  return only(distance * distance);
}

void batch_variance_store(BatchStatistics op, Operands in, int i, float8 sum) {
  const int c = 4 * i;
  const float count = values_in_channel(in);
  const float rate = BatchStatistics::kRollingRate;
  scatter_pack(in.parameters[1], 1, c, op.count, sum.lo / count);
  add_to_pack(in.parameters[2], 1, c, op.count, rate * (parameter_pack(in, 0, c) - parameter_pack(in, 2, c)));
  add_to_pack(in.parameters[3], 1, c, op.count, rate * (sum.lo / fmax(count - 1, 1) - parameter_pack(in, 3, c)));
}

SUM_OVER_PIXELS(batch_variance, BatchStatistics)

float8 batch_norm_sums_term(BatchNormSums op, Operands in, int i, int y, int x) {
  const ChannelNorm norm = channel_norm(in, 4 * i);
  const float4 normalized = standardized(norm, pack_at(in.other, 4 * i, y, x));
  const float4 delta = pack_at(in.input, 4 * i, y, x) * slope(op.activation, norm.scale * normalized + norm.bias);
  return (float8)(delta, delta * normalized);
}

void batch_norm_sums_store(BatchNormSums op, Operands in, int i, float8 sum) {
  scatter_pack(in.parameters[4], 1, 4 * i, op.count, sum.lo / values_in_channel(in));
  scatter_pack(in.parameters[4] + op.count, 1, 4 * i, op.count, sum.hi / values_in_channel(in));
  add_to_pack(in.parameters[5], 1, 4 * i, op.count, sum.hi);
  add_to_pack(in.parameters[6], 1, 4 * i, op.count, sum.lo);
}

SUM_OVER_PIXELS(batch_norm_sums, BatchNormSums)

/// Where a tap of the window for output (y, x) lies in the input, as (y, x).
int2 tap_position(Convolution op, int tap, int y, int x) {
  return (int2)(y * op.stride.height, x * op.stride.width) - op.padding +
         (int2)(tap / op.size.width, tap % op.size.width) * op.dilation;
}

/// For groups that are no multiple of four channels. An item is a weight.
float8 weight_gradient_term(Convolution op, Operands in, int weight, int y, int x) {
  const int taps = op.size.height * op.size.width;
  const int channels = in.other.shape.channels / op.groups;
  const int filter = weight / (channels * taps);
  const int channel = filter / (op.filters / op.groups) * channels + weight / taps % channels;
  const int2 source = tap_position(op, weight % taps, y, x);
  return at(in.input, filter, y, x) * at_or_zero(in.other, channel, source.s0, source.s1);
}

void weight_gradient_store(Convolution op, Operands in, int weight, float8 sum) {
  in.parameters[0][weight] += sum.s0;
}

SUM_OVER_PIXELS(weight_gradient, Convolution)

/// An item is a quad of channels in one tap.
float8 depthwise_weight_gradient_term(Convolution op, Operands in, int i, int y, int x) {
  const int quads = ceil_div(op.filters, 4);
  const int2 source = tap_position(op, i / quads, y, x);
  return only(pack_at(in.input, i % quads * 4, y, x) * pack_or_zero(in.other, i % quads * 4, source.s0, source.s1));
}

void depthwise_weight_gradient_store(Convolution op, Operands in, int i, float8 sum) {
  const int quads = ceil_div(op.filters, 4);
  add_to_pack(in.parameters[0] + i / quads, op.size.height * op.size.width, i % quads * 4, op.filters, sum.lo);
}

SUM_OVER_PIXELS(depthwise_weight_gradient, Convolution)

/// An item is a quad of channels.
float8 delta_sums_term(DeltaSums op, Operands in, int i, int y, int x) {
  const float4 delta = pack_at(in.input, 4 * i, y, x);
  return only(op.weighted ? delta * shortcut_source(in.other, in.input.shape, 4 * i, y, x) : delta);
}

void delta_sums_store(DeltaSums op, Operands in, int i, float8 sum) {
  add_to_pack(in.parameters[0], 1, 4 * i, op.count, sum.lo);
}

SUM_OVER_PIXELS(delta_sums, DeltaSums)

NG_ITEM(element_delta_sums, DeltaSums) {
  float sum = 0;
  for (; in.input.image < in.batch; ++in.input.image) sum += at_flat(in.input, i);
  in.parameters[0][i] += sum;
}
