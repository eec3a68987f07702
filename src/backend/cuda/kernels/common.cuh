#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <numbers>
#include <type_traits>

#include "backend/cuda/kernels/view.h"
#include "ops/activation.h"

// Lets a kernel take references into its argument without copying it to the stack.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define NG_JOB const
#else
#define NG_JOB const __grid_constant__
#endif

#define NG_DEVICE __device__ __forceinline__

namespace nightglass::cuda {

/// Every kernel calls this before it touches memory that another kernel uses. What comes before it overlaps the end
/// of the kernel in front.
NG_DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel start, and run up to its `await_inputs`.
NG_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Both, for kernels with nothing to prepare.
NG_DEVICE void begin_kernel() {
  admit_next_kernel();
  await_inputs();
}

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

NG_DEVICE int thread_index() {
  __builtin_assume(threadIdx.x < 1024);  // so that dividing it is a shift
  return static_cast<int>(threadIdx.x);
}

NG_DEVICE int index_in_grid() {
  return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
}

/// Calls `body(T{})` with the C++ type of `type`.
template <class Body>
void with_element_type(ElementType type, const Body& body) {
  if (type == ElementType::float16) return body(__half{});
  body(float{});
}

/// One image of a tensor in any layout and type, for the arithmetic in src/ops.
struct Reader {
  const Storage* tensor;
  int image;

  NG_PORTABLE const Shape& shape() const { return tensor->layout.shape; }
  NG_PORTABLE float operator()(int channel, int y, int x) const {
    const std::int64_t index = tensor->layout.index(image, channel, y, x);
    if (tensor->layout.type == ElementType::float32) return static_cast<const float*>(tensor->data)[index];
    return __half2float(static_cast<const __half*>(tensor->data)[index]);
  }
};

NG_DEVICE void write(const Storage& tensor, int image, int channel, int y, int x, float value) {
  const std::int64_t index = tensor.layout.index(image, channel, y, x);
  if (tensor.layout.type == ElementType::float32) {
    static_cast<float*>(tensor.data)[index] = value;
  } else {
    static_cast<__half*>(tensor.data)[index] = __float2half_rn(value);
  }
}

/// Consecutive channels of one pixel, in registers.
struct Block {
  float values[kBlock];

  /// The block of `value(0)`, `value(1)`, ...
  template <class Value>
  static NG_DEVICE Block of(const Value& value) {
    Block block;
#pragma unroll
    for (int i = 0; i < kBlock; ++i) block.values[i] = value(i);
    return block;
  }

  static NG_DEVICE Block all(float value) {
    return of([value](int) { return value; });
  }

  static NG_DEVICE Block join(float4 low, float4 high) {
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  NG_DEVICE float operator[](int i) const { return values[i]; }
};

NG_DEVICE Block operator+(const Block& a, const Block& b) {
  return Block::of([&](int i) { return a[i] + b[i]; });
}

NG_DEVICE Block operator*(const Block& a, const Block& b) {
  return Block::of([&](int i) { return a[i] * b[i]; });
}

NG_DEVICE Block maximum(const Block& a, const Block& b) {
  return Block::of([&](int i) { return fmaxf(a[i], b[i]); });
}

NG_DEVICE Block load(const float* from) {
  const auto* vectors = reinterpret_cast<const float4*>(from);
  return Block::join(vectors[0], vectors[1]);
}

NG_DEVICE Block load(const __half* from) {
  const uint4 bits = *reinterpret_cast<const uint4*>(from);
  const auto widen = [](const unsigned& low, const unsigned& high) {
    const float2 first = __half22float2(reinterpret_cast<const __half2&>(low));
    const float2 second = __half22float2(reinterpret_cast<const __half2&>(high));
    return make_float4(first.x, first.y, second.x, second.y);
  };
  return Block::join(widen(bits.x, bits.y), widen(bits.z, bits.w));
}

NG_DEVICE void store(float* to, const Block& block) {
  auto* vectors = reinterpret_cast<float4*>(to);
  vectors[0] = make_float4(block[0], block[1], block[2], block[3]);
  vectors[1] = make_float4(block[4], block[5], block[6], block[7]);
}

NG_DEVICE void store(__half* to, const Block& block) {
  const auto narrow = [&](int i) {
    const __half2 pair = __floats2half2_rn(block[i], block[i + 1]);
    return reinterpret_cast<const unsigned&>(pair);
  };
  *reinterpret_cast<uint4*>(to) = make_uint4(narrow(0), narrow(2), narrow(4), narrow(6));
}

/// With zeros from `count` on.
NG_DEVICE Block trimmed(const Block& block, int count) {
  return Block::of([&](int i) { return i < count ? block[i] : 0.F; });
}

/// Stores a block of a tensor, with zeros past its last channel.
template <class T>
NG_DEVICE void write(const View& tensor, int image, int pixel, int channel, Block block) {
  if (const int left = tensor.shape.channels - channel; left < kBlock) block = trimmed(block, left);
  store(tensor.at<T>(image, pixel, channel), block);
}

// The hardware's approximations, without the care for subnormals that CUDA's intrinsics add.

NG_DEVICE float quick_exp(float v) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(v) : "f"(v * std::numbers::log2e_v<float>));
  return v;
}

NG_DEVICE float quick_reciprocal(float v) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

NG_DEVICE float quick_logistic(float v) {
  return quick_reciprocal(1 + quick_exp(-v));
}

/// As ops::mish. From 20 on the fraction is 1.
NG_DEVICE float quick_mish(float v) {
  const float e = quick_exp(fminf(v, 20.F));
  const float n = e * (e + 2);
  return v * (n * quick_reciprocal(n + 2));
}

/// For results that are stored as T. The approximations are far finer than fp16, so only fp32 does without them.
template <class T, int kCount>
NG_DEVICE void activate(ops::Activation activation, Block (&blocks)[kCount]) {
  using ops::Activation;
  constexpr int kValues = kCount * kBlock;
  const auto value = [&](int i) -> float& { return blocks[i / kBlock].values[i % kBlock]; };
  const auto apply = [&](const auto& function) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) value(i) = function(value(i));
  };
  if (activation == Activation::linear) return;
  if (activation == Activation::leaky) return apply([](float v) { return fmaxf(v, 0.1F * v); });
  if constexpr (std::is_same_v<T, __half>) {
    if (activation == Activation::mish) return apply([](float v) { return quick_mish(v); });
    if (activation == Activation::swish) return apply([](float v) { return v * quick_logistic(v); });
    if (activation == Activation::logistic) return apply([](float v) { return quick_logistic(v); });
    if (activation == Activation::relu) return apply([](float v) { return greater(v, 0.F); });
  }
  // The values rotate past one copy of the long switch, and so stay in registers.
#pragma unroll 1
  for (int turn = 0; turn < kValues; ++turn) {
    const float last = ops::activate(activation, value(0));
#pragma unroll
    for (int i = 1; i < kValues; ++i) value(i - 1) = value(i);
    value(kValues - 1) = last;
  }
}

template <class T>
NG_DEVICE Block activate(ops::Activation activation, const Block& block) {
  Block one[] = {block};
  activate<T>(activation, one);
  return one[0];
}

}  // namespace nightglass::cuda
