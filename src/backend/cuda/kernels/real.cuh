#pragma once

#include <type_traits>

#include "backend/cuda/kernels/common.cuh"

// The residual and the output of a GEMM whose operands are T. They hold real numbers, or bytes that stand for them.
namespace nightglass::cuda {

template <class T>
using Real = std::conditional_t<std::is_same_v<T, Byte>, __half, T>;

/// What the tensor cores add products of T in.
template <class T>
using Sum = std::conditional_t<std::is_same_v<T, Byte>, int, float>;

/// Calls `body(Stored{})` with the type of the tensor's elements.
template <class T, class Body>
NG_DEVICE void with_stored_type(const View& tensor, const Body& body) {
  if constexpr (OneOf<T, __half, Byte>) {
    if (tensor.quantization.scale > 0) return body(Byte{});
  }
  body(Real<T>{});
}

/// The bits of a block that is read only once. Nothing waits for them until they are used.
template <OneOf<__half, Bfloat16, Byte> Stored>
NG_DEVICE uint4 fetch(const Stored* from) {
  if constexpr (std::is_same_v<Stored, Byte>) {
    const uint2 bits = __ldcg(reinterpret_cast<const uint2*>(from));
    return {bits.x, bits.y, 0, 0};
  } else {
    return __ldcg(reinterpret_cast<const uint4*>(from));
  }
}

/// `block` plus the values of a block of `tensor`.
template <class Stored>
NG_DEVICE Block add_real(const Block& block, const uint4& bits, [[maybe_unused]] const View& tensor) {
  if constexpr (std::is_same_v<Stored, Byte>) {
    const Block levels = widen<Byte>(bits, tensor.quantization.zero_point);
    return Block::of([&](int i) { return fmaf(levels[i], tensor.quantization.scale, block[i]); });
  } else {
    return block + widen<Stored>(bits);
  }
}

/// The bits that a block has in `tensor`.
template <class Stored>
NG_DEVICE uint4 narrow_real(const Block& block, [[maybe_unused]] const View& tensor) {
  if constexpr (std::is_same_v<Stored, Byte>) {
    return narrow<Byte>(Block::of([&](int i) { return fmaf(block[i], tensor.levels_in_one, tensor.zero_level); }));
  } else {
    return narrow<Stored>(block);
  }
}

/// With a predicate, where the compiler would branch round each store.
template <OneOf<__half, Bfloat16, Byte> Stored>
NG_DEVICE void store_if(bool wanted, Stored* to, const uint4& bits) {
  if constexpr (std::is_same_v<Stored, Byte>) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(int{wanted}),
                 "l"(to), "r"(bits.x), "r"(bits.y)
                 : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(int{wanted}),
        "l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
        : "memory");
  }
}

/// Adds a block of the tensor to each of the blocks whose pixel is not negative. Pixels count through the batch.
template <class T, int kCount>
NG_DEVICE void add_real(const View& tensor, const int (&pixels)[kCount], int channel, Block (&blocks)[kCount]) {
  with_stored_type<T>(tensor, [&]<class Stored>(Stored) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto* from = tensor.at<const Stored>(0, max(pixels[i], 0), channel);
      if constexpr (std::is_same_v<Stored, float>) {
        blocks[i] = blocks[i] + load(from);
      } else {
        blocks[i] = add_real<Stored>(blocks[i], fetch(from), tensor);
      }
    }
  });
}

/// Stores those blocks there.
template <class T, int kCount>
NG_DEVICE void write_real(const View& tensor, const int (&pixels)[kCount], int channel, const Block (&blocks)[kCount]) {
  with_stored_type<T>(tensor, [&]<class Stored>(Stored) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      auto* to = tensor.at<Stored>(0, pixels[i], channel);
      if constexpr (std::is_same_v<Stored, float>) {
        if (pixels[i] >= 0) store(to, blocks[i]);
      } else {
        store_if(pixels[i] >= 0, to, narrow_real<Stored>(blocks[i], tensor));
      }
    }
  });
}

}  // namespace nightglass::cuda
