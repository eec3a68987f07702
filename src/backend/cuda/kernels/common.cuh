#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "backend/cuda/kernels/view.h"
#include "backend/group_role.h"

// Lets a kernel take references into its argument without copying it to the stack.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define NG_JOB const
#else
#define NG_JOB const __grid_constant__
#endif

#define NG_DEVICE __device__ __forceinline__

namespace nightglass::cuda {

using Bfloat16 = __nv_bfloat16;
using Byte = std::uint8_t;

/// Of the code being compiled: 75 for compute capability 7.5, and 0 for the host.
#if defined(__CUDA_ARCH__)
inline constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
inline constexpr int kArchitecture = 0;
#endif

/// Whether this architecture is offered T. Kernels for the other types are left empty.
template <class T>
inline constexpr bool kHasType = kArchitecture >= (std::is_same_v<T, float>      ? 0
                                                   : std::is_same_v<T, Bfloat16> ? 80
                                                                                 : 75);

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

/// `begin_kernel` for a kernel that can overlap. One that leads lets the others start when all before the group is
/// done. One that follows waits only as it ends, so that what waits for it has waited for the whole group.
class GroupScope {
 public:
  NG_DEVICE explicit GroupScope(GroupRole role) : follows_(role == GroupRole::follows) {
    if (role == GroupRole::leads) await_inputs();
    admit_next_kernel();
    if (role == GroupRole::alone) await_inputs();
  }
  GroupScope(const GroupScope&) = delete;
  GroupScope& operator=(const GroupScope&) = delete;
  NG_DEVICE ~GroupScope() {
    if (follows_ && index_in_grid() == 0 && blockIdx.y == 0) await_inputs();
  }

 private:
  bool follows_;
};

/// The same sum in every lane.
template <class Number>
NG_DEVICE Number sum_over_warp(Number value) {
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) value += __shfl_xor_sync(kAllLanes, value, apart);
  return value;
}

/// Calls `body(T{})` with the C++ type of `type`, which is one that training uses.
template <class Body>
void with_training_type(ElementType type, const Body& body) {
  if (type == ElementType::bfloat16) return body(Bfloat16{});
  body(float{});
}

/// The same for any type of floats.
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
    if (const ops::Quantization& bytes = tensor->layout.quantization; tensor->layout.type == ElementType::uint8)
      return static_cast<float>(static_cast<const Byte*>(tensor->data)[index] - bytes.zero_point) * bytes.scale;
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
  } else if (const ops::Quantization& bytes = tensor.layout.quantization; tensor.layout.type == ElementType::uint8) {
    const float level = fmaf(value, 1 / bytes.scale, static_cast<float>(bytes.zero_point));
    static_cast<Byte*>(tensor.data)[index] = static_cast<Byte>(min(max(__float2int_rn(level), 0), 255));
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

/// A block of T, from the bits that it has in memory. Bytes take half of them, and give their levels above `zero`.
template <OneOf<__half, Bfloat16, Byte> T>
NG_DEVICE Block widen(const uint4& bits, [[maybe_unused]] int zero = 0) {
  const unsigned words[] = {bits.x, bits.y, bits.z, bits.w};
  return Block::of([&](int i) {
    if constexpr (std::is_same_v<T, Byte>) {
      // As the last bits of 2^23, since a conversion is eight times slower than an addition.
      return __uint_as_float(__byte_perm(words[i / 4], 0x4B000000, 0x7440 + i % 4)) -
             __uint_as_float(0x4B000000 + zero);
    } else if constexpr (std::is_same_v<T, __half>) {
      const auto pair = reinterpret_cast<const __half2&>(words[i / 2]);
      return i % 2 == 0 ? __low2float(pair) : __high2float(pair);
    } else {
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000);
    }
  });
}

template <OneOf<__half, Bfloat16> T>
NG_DEVICE Block load(const T* from) {
  return widen<T>(*reinterpret_cast<const uint4*>(from));
}

NG_DEVICE Block load(const Byte* from) {
  const uint2 bits = *reinterpret_cast<const uint2*>(from);
  return widen<Byte>(make_uint4(bits.x, bits.y, 0, 0));
}

NG_DEVICE void store(float* to, const Block& block) {
  auto* vectors = reinterpret_cast<float4*>(to);
  vectors[0] = make_float4(block[0], block[1], block[2], block[3]);
  vectors[1] = make_float4(block[4], block[5], block[6], block[7]);
}

/// The reverse of `widen`. Levels are rounded to the nearest byte.
template <OneOf<__half, Bfloat16, Byte> T>
NG_DEVICE uint4 narrow(const Block& block) {
  unsigned words[4] = {};
#pragma unroll
  for (int i = kBlock - 2; i >= 0; i -= 2) {
    if constexpr (std::is_same_v<T, __half>) {
      const __half2 pair = __floats2half2_rn(block[i], block[i + 1]);
      words[i / 2] = reinterpret_cast<const unsigned&>(pair);
    } else if constexpr (std::is_same_v<T, Bfloat16>) {
      const __nv_bfloat162 pair = __floats2bfloat162_rn(block[i], block[i + 1]);
      words[i / 2] = reinterpret_cast<const unsigned&>(pair);
    } else if constexpr (kHasType<T>) {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
          : "+r"(words[i / 4])
          : "r"(__float2int_rn(block[i + 1])), "r"(__float2int_rn(block[i])));
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

template <OneOf<__half, Bfloat16> T>
NG_DEVICE void store(T* to, const Block& block) {
  *reinterpret_cast<uint4*>(to) = narrow<T>(block);
}

NG_DEVICE void store(Byte* to, const Block& block) {
  const uint4 bits = narrow<Byte>(block);
  *reinterpret_cast<uint2*>(to) = make_uint2(bits.x, bits.y);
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
