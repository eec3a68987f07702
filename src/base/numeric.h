#pragma once

#include <cfloat>
#include <type_traits>

// For code that is compiled for the host and for CUDA alike.
#if defined(__CUDACC__)
#define NG_PORTABLE __host__ __device__ inline
#else
#define NG_PORTABLE inline
#endif

namespace nightglass {

template <class T>
NG_PORTABLE constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
NG_PORTABLE constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

// std::min and std::max are host functions.
template <class T>
NG_PORTABLE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
NG_PORTABLE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

NG_PORTABLE constexpr bool is_finite(float value) {
  return value >= -FLT_MAX && value <= FLT_MAX;
}

template <class T, class... Kinds>
concept OneOf = (std::is_same_v<T, Kinds> || ...);

}  // namespace nightglass
