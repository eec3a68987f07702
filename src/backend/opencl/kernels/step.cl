// Makes kernels of the operations in src/ops. select_step.cc launches each with the same arguments, and finds it by the
// operation's name.

typedef struct {
  Tensor input, other;
  Shape output;
  global float* delta;
  global float* parameters[7];
  SoftmaxMemo memo;
  int batch;
} Operands;

#define STEP_ARGUMENTS(Op)                                                                                             \
  int first_group, int items, int batch, int slices, Op op, TENSOR(input), TENSOR(other), TENSOR(output), ADDRESS(p0), \
      ADDRESS(p1), ADDRESS(p2), ADDRESS(p3), ADDRESS(p4), ADDRESS(p5), ADDRESS(p6), ADDRESS(scratch)

#define OPERANDS(image)                                                                                 \
  {IMAGE(input, image),                                                                                 \
   IMAGE(other, image),                                                                                 \
   output_view.shape,                                                                                   \
   (global float*)output_buffer + index_of(IMAGE(output, image), 0, 0, 0),                              \
   {POINTER(float, p0), POINTER(float, p1), POINTER(float, p2), POINTER(float, p3), POINTER(float, p4), \
    POINTER(float, p5), POINTER(float, p6)},                                                            \
   {-1},                                                                                                \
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

#define NG_PACK_GRADIENT(name, Op) NG_PACK(name##_gradient, Op)
#define NG_ELEMENT_GRADIENT(name, Op) NG_ELEMENT(name##_gradient, Op)
#define NG_ITEM_GRADIENT(name, Op) NG_ITEM(name##_gradient, Op)

#define NG_PACK(name, Op)                                                                \
  float4 name##_pack(Op op, Operands in, int c, int y, int x);                           \
  KERNEL(GROUP) run_##name(STEP_ARGUMENTS(Op)) {                                         \
    if (THIS_ITEM >= items * batch) return;                                              \
    const Place p = place_of(output_view, THIS_ITEM);                                    \
    const Operands in = OPERANDS(p.image);                                               \
    put_pack(IMAGE(output, p.image), p.c, p.y, p.x, name##_pack(op, in, p.c, p.y, p.x)); \
  }                                                                                      \
  float4 name##_pack(Op op, Operands in, int c, int y, int x)

#define NG_ELEMENT(name, Op)                                        \
  float name##_element(Op op, Operands in, int c, int y, int x);    \
  NG_PACK(name, Op) {                                               \
    float4 value = 0;                                               \
    for (int k = min(c + 4, in.output.channels) - 1; k >= c; --k) { \
      value = (float4)(name##_element(op, in, k, y, x), value.xyz); \
    }                                                               \
    return value;                                                   \
  }                                                                 \
  float name##_element(Op op, Operands in, int c, int y, int x)

#define NG_ITEM(name, Op)                                  \
  void name##_item(Op op, Operands in, int i);             \
  KERNEL(GROUP) run_##name(STEP_ARGUMENTS(Op)) {           \
    const Operands in = OPERANDS(0);                       \
    if (THIS_ITEM < items) name##_item(op, in, THIS_ITEM); \
  }                                                        \
  void name##_item(Op op, Operands in, int i)

float4 parameter_pack(Operands in, int parameter, int c) {
  return gather_pack(in.parameters[parameter], 1, c, in.input.shape.channels);
}
