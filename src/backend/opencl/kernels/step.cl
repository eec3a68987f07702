// The frame round an operation's arithmetic, and the helpers that the forward and backward passes share.
// steps.cc launches every such kernel with the same arguments, and finds it by the operation's name.

typedef struct {
  Tensor input;
  Tensor other;
  Tensor output;
  global float* parameters[7];
  int batch;
} Operands;

#define STEP_ARGUMENTS(Op)                                                                                             \
  int first_group, int items, int batch, int slices, Op op, TENSOR(input), TENSOR(other), TENSOR(output), ADDRESS(p0), \
      ADDRESS(p1), ADDRESS(p2), ADDRESS(p3), ADDRESS(p4), ADDRESS(p5), ADDRESS(p6), ADDRESS(scratch)

#define OPERANDS(image)                                                                                 \
  {IMAGE(input, image),                                                                                 \
   IMAGE(other, image),                                                                                 \
   IMAGE(output, image),                                                                                \
   {POINTER(float, p0), POINTER(float, p1), POINTER(float, p2), POINTER(float, p3), POINTER(float, p4), \
    POINTER(float, p5), POINTER(float, p6)},                                                            \
   batch}

typedef struct {
  int image, c, y, x;
} Place;

/// Neighbouring items write neighbouring memory.
Place place_of(View output, int item) {
  const uint quads = (output.shape.channels + output.padding + 3) / 4;
  const uint plane = pixels(output.shape);
  const uint within_image = item % (quads * plane);
  const bool planar = output.pixel_stride == 1;
  const uint pixel = planar ? within_image % plane : within_image / quads;
  const Place place = {item / (quads * plane), 4 * (planar ? within_image / plane : within_image % quads),
                       pixel / output.shape.width, pixel % output.shape.width};
  return place;
}

/// The body returns the output's quad that starts at channel `c`, for row `y` and column `x`.
#define FOR_EACH_QUAD(name, Op)                                             \
  float4 name##_quad(Op op, Operands in, int c, int y, int x);              \
  KERNEL(GROUP) run_##name(STEP_ARGUMENTS(Op)) {                            \
    if (THIS_ITEM >= items * batch) return;                                 \
    const Place p = place_of(output_view, THIS_ITEM);                       \
    const Operands in = OPERANDS(p.image);                                  \
    put_quad(in.output, p.c, p.y, p.x, name##_quad(op, in, p.c, p.y, p.x)); \
  }                                                                         \
  float4 name##_quad(Op op, Operands in, int c, int y, int x)

/// The body returns one element, as `ops::evaluate` does. For operations that mix their channels.
#define FOR_EACH_ELEMENT(name, Op)                                        \
  float name##_element(Op op, Operands in, int c, int y, int x);          \
  FOR_EACH_QUAD(name, Op) {                                               \
    float4 value = 0;                                                     \
    for (int k = min(c + 4, in.output.shape.channels) - 1; k >= c; --k) { \
      value = (float4)(name##_element(op, in, k, y, x), value.xyz);       \
    }                                                                     \
    return value;                                                         \
  }                                                                       \
  float name##_element(Op op, Operands in, int c, int y, int x)

/// The body does item `i` of an ops::Reduction.
#define FOR_EACH_ITEM(name, Op)                            \
  void name##_item(Op op, Operands in, int i);             \
  KERNEL(GROUP) run_##name(STEP_ARGUMENTS(Op)) {           \
    const Operands in = OPERANDS(0);                       \
    if (THIS_ITEM < items) name##_item(op, in, THIS_ITEM); \
  }                                                        \
  void name##_item(Op op, Operands in, int i)

/// Of a parameter with a value for each of the input's channels.
float4 parameter_quad(Operands in, int parameter, int c) {
  return gather_quad(in.parameters[parameter], 1, c, in.input.shape.channels);
}

typedef struct {
  float4 scale, bias, mean, inverse_deviation;
} ChannelNorm;

ChannelNorm channel_norm(Operands in, int c) {
  const ChannelNorm norm = {parameter_quad(in, 0, c), parameter_quad(in, 1, c), parameter_quad(in, 2, c),
                            rsqrt(parameter_quad(in, 3, c) + BatchNorm_kEpsilon)};
  return norm;
}

typedef struct {
  int begin, end;
} Span;

Span span(int begin, int end) {
  const Span result = {begin, end};
  return result;
}

int area(Span rows, Span columns) {
  return (rows.end - rows.begin) * (columns.end - columns.begin);
}

Span pool_span(Pool op, int position, int stride, int extent) {
  const int start = position * stride - op.padding / 2;
  return span(max(start, 0), min(start + op.size, extent));
}

float4 shortcut_source(Tensor source, Shape sum, int c, int y, int x) {
  const int down = max(1, source.shape.width / sum.width);
  const int up = max(1, sum.width / source.shape.width);
  if (c >= source.shape.channels || y % up != 0 || x % up != 0) return 0;
  return cut_quad(quad_or_zero(source, c, y / up * down, x / up * down), c, source.shape.channels);
}

/// NormalizeChannels makes each value of a pixel `share(value) / sum`.
typedef struct {
  float largest, sum;
} Normalizer;

float channel_share(NormalizeChannels op, Normalizer normalizer, float v) {
  return op.kind == Normalize_relu ? GREATER(v, 0.0f) : exp(v - normalizer.largest);
}

Normalizer normalizer_at(NormalizeChannels op, Tensor input, int y, int x) {
  Normalizer result = {at(input, 0, y, x), NormalizeChannels_kGuard};
  for (int k = 1; k < input.shape.channels; ++k) result.largest = fmax(result.largest, at(input, k, y, x));
  if (op.kind == Normalize_softmax) result.sum *= exp(-result.largest);
  for (int k = 0; k < input.shape.channels; ++k) result.sum += channel_share(op, result, at(input, k, y, x));
  return result;
}

Span softmax_run(Softmax op, const global float* tree, int count, int i) {
  const int length = op.tree ? tree[i * TreeTable_kColumns + 2] : count / op.groups;
  const int first = op.tree ? tree[i * TreeTable_kColumns + 1] : i / length * length;
  return span(first, first + length);
}
