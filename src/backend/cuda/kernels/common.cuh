#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "backend/cuda/kernels/view.h"

// Lets a kernel take references into its argument without copying it to the stack.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define NG_JOB const
#else
#define NG_JOB const __grid_constant__
#endif

#define NG_DEVICE __device__ __forceinline__

namespace nightglass::cuda {

/// Of the code being compiled: 75 for compute capability 7.5, and 0 for the host.
#if defined(__CUDA_ARCH__)
inline constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
inline constexpr int kArchitecture = 0;
#endif

/// Whether this architecture is offered T. Kernels for the other types are left empty.
template <class T>
inline constexpr bool kHasType = kArchitecture >= (std::is_same_v<T, float>    ? 0
                                                   : std::is_same_v<T, __half> ? 75
                                                                               : 80);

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

/// The same sum in every lane.
template <class Number>
NG_DEVICE Number sum_over_warp(Number value) {
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) value += __shfl_xor_sync(kAllLanes, value, apart);
  return value;
}

using Bfloat16 = __nv_bfloat16;

/// Calls `body(T{})` with the C++ type of `type`, which is one that training uses.
template <class Body>
void with_training_type(ElementType type, const Body& body) {
  if (type == ElementType::bfloat16) return body(Bfloat16{});
  body(float{});
}

/// The same for any type.
template <class Body>
void with_element_type(ElementType type, const Body& body) {
  if (type == ElementType::float16) return body(__half{});
  with_training_type(type, body);
}

/// One image of a tensor in any layout and type, for the arithmetic in src/ops.
struct Reader {
  const Storage* tensor;
  int image;

  NG_PORTABLE const Shape& shape() const { return tensor->layout.shape; }
  NG_PORTABLE float operator()(int channel, int y, int x) const {
    const std::int64_t index = tensor->layout.index(image, channel, y, x);
    if (tensor->layout.type == ElementType::float32) return static_cast<const float*>(tensor->data)[index];
    if (tensor->layout.type == ElementType::bfloat16)
      return __bfloat162float(static_cast<const Bfloat16*>(tensor->data)[index]);
    return __half2float(static_cast<const __half*>(tensor->data)[index]);
  }
};

NG_DEVICE void write(const Storage& tensor, int image, int channel, int y, int x, float value) {
  const std::int64_t index = tensor.layout.index(image, channel, y, x);
  if (tensor.layout.type == ElementType::float32) {
    static_cast<float*>(tensor.data)[index] = value;
  } else if (tensor.layout.type == ElementType::bfloat16) {
    static_cast<Bfloat16*>(tensor.data)[index] = __float2bfloat16_rn(value);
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

NG_DEVICE Block operator-(const Block& a, const Block& b) {
  return Block::of([&](int i) { return a[i] - b[i]; });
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

NG_DEVICE Block load(const Bfloat16* from) {
  const uint4 bits = *reinterpret_cast<const uint4*>(from);
  const unsigned pairs[] = {bits.x, bits.y, bits.z, bits.w};
  return Block::of([&](int i) { return __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000); });
}

NG_DEVICE void store(float* to, const Block& block) {
  auto* vectors = reinterpret_cast<float4*>(to);
  vectors[0] = make_float4(block[0], block[1], block[2], block[3]);
  vectors[1] = make_float4(block[4], block[5], block[6], block[7]);
}

template <OneOf<__half, Bfloat16> T>
NG_DEVICE void store(T* to, const Block& block) {
  const auto narrow = [&](int i) {
    if constexpr (std::is_same_v<T, __half>) {
      const __half2 pair = __floats2half2_rn(block[i], block[i + 1]);
      return reinterpret_cast<const unsigned&>(pair);
    } else {
      const __nv_bfloat162 pair = __floats2bfloat162_rn(block[i], block[i + 1]);
      return reinterpret_cast<const unsigned&>(pair);
    }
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

}  // namespace nightglass::cuda
