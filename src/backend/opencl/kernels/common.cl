// What every kernel has: its place in the launch, tensors, and sums over a work-group.
// The structs, enums and constants that are not defined here come from the C++ ones, through declarations.cc.

// A long launch is cut into pieces, so each kernel's first argument is the first work-group of its piece.
#define KERNEL(items) kernel __attribute__((reqd_work_group_size(items, 1, 1))) void
#define THIS_GROUP (first_group + (int)get_group_id(0))
#define LANE ((int)get_local_id(0))
#define THIS_ITEM (THIS_GROUP * GROUP + LANE)

// An address is a buffer and an offset in bytes, so there are no sub-buffers to create or to align.
#define ADDRESS(name) global uchar *name##_buffer, uint name##_offset
#define POINTER(Type, name) ((global Type*)(name##_buffer + name##_offset))
#define TENSOR(name) global uchar *name##_buffer, View name##_view
#define IMAGE(name, image) image_of(name##_buffer, name##_view, image)

#define UNROLL _Pragma("unroll")

int ceil_div(int value, int divisor) {
  return (value + divisor - 1) / divisor;
}

int pixels(Shape shape) {
  return shape.height * shape.width;
}

int elements(Shape shape) {
  return shape.channels * pixels(shape);
}

/// One image of a batch.
typedef struct {
  global uchar* data;
  View view;
  Shape shape;
  int image;
} Tensor;

Tensor image_of(global uchar* data, View view, int image) {
  const Tensor tensor = {data, view, view.shape, image};
  return tensor;
}

Shape shape_of(Tensor t) {
  return t.shape;
}

int index_of(Tensor t, int c, int y, int x) {
  return t.view.offset + t.image * t.view.image_stride + c * t.view.channel_stride +
         (y * t.shape.width + x) * t.view.pixel_stride;
}

float at(Tensor t, int c, int y, int x) {
  const int index = index_of(t, c, y, x);
  return t.view.is_half ? vload_half(index, (global half*)t.data) : ((global float*)t.data)[index];
}

void put(Tensor t, int c, int y, int x, float value) {
  const int index = index_of(t, c, y, x);
  if (t.view.is_half) {
    vstore_half_rte(value, index, (global half*)t.data);
  } else {
    ((global float*)t.data)[index] = value;
  }
}

// A pack is a quad of neighbouring channels, from a multiple of four. Those past the last hold any finite value.

/// Halves are converted in private memory, since NVIDIA's compiler would move them one at a time.
typedef union {
  uint2 bits;
  ushort halves[4];
} HalfQuad;

float4 widened(uint2 bits) {
  const HalfQuad quad = {bits};
  return vloada_half4(0, (const half*)quad.halves);
}

uint2 narrowed(float4 value) {
  HalfQuad quad;
  vstorea_half4_rte(value, 0, (half*)quad.halves);
  return quad.bits;
}

float4 load_pack(const global uchar* data, bool is_half, int index) {
  return is_half ? widened(*(const global uint2*)((const global ushort*)data + index))
                 : *(const global float4*)((const global float*)data + index);
}

void store_pack(global uchar* data, bool is_half, int index, float4 value) {
  if (is_half) {
    *(global uint2*)((global ushort*)data + index) = narrowed(value);
  } else {
    *(global float4*)((global float*)data + index) = value;
  }
}

float4 pack_at(Tensor t, int c, int y, int x) {
  if (t.view.reads_quads) return load_pack(t.data, t.view.is_half, index_of(t, c, y, x));
  float4 value = 0;
  for (int k = min(c + 4, t.shape.channels) - 1; k >= c; --k) value = (float4)(at(t, k, y, x), value.xyz);
  return value;
}

/// With zeros from channel `channels` on.
float4 cut_pack(float4 value, int c, int channels) {
  return c + (int4)(0, 1, 2, 3) < channels ? value : (float4)0;
}

void put_pack(Tensor t, int c, int y, int x, float4 value) {
  value = cut_pack(value, c, t.shape.channels);
  if (t.view.writes_quads) {
    store_pack(t.data, t.view.is_half, index_of(t, c, y, x), value);
    return;
  }
  for (int k = c; k < min(c + 4, t.shape.channels + t.view.padding); ++k, value = value.yzwx) put(t, k, y, x, value.x);
}

/// From an array of `count` values that lie `stride` apart. The last stands in for those beyond.
float4 gather_pack(const global float* values, int stride, int c, int count) {
  const int4 k = min(c + (int4)(0, 1, 2, 3), (int4)(count - 1)) * stride;
  return (float4)(values[k.x], values[k.y], values[k.z], values[k.w]);
}

void scatter_pack(global float* values, int stride, int c, int count, float4 value) {
  for (int k = c; k < min(c + 4, count); ++k, value = value.yzwx) values[k * stride] = value.x;
}

void add_to_pack(global float* values, int stride, int c, int count, float4 change) {
  scatter_pack(values, stride, c, count, gather_pack(values, stride, c, count) + change);
}

/// So many items of a work-group each combine a share of its values, before all combine the shares.
#define SHARES (GROUP < 8 ? GROUP : 8)

/// Always in the same order. `room` holds GROUP + SHARES values.
float8 group_sum(local float8* room, float8 own) {
  room[LANE] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (LANE < SHARES) {
    for (int i = LANE + SHARES; i < GROUP; i += SHARES) own += room[i];
    room[GROUP + LANE] = own;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  float8 sum = 0;
  for (int i = 0; i < SHARES; ++i) sum += room[GROUP + i];
  return sum;
}
