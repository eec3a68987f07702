#pragma once

#include <numbers>
#include <type_traits>

#include "backend/cuda/kernels/common.cuh"
#include "ops/activation.h"

// Activations and their slopes, for blocks in registers whose results are stored as T. The approximations are finer
// than the rounding to 16 bits, so only fp32 does without them.
namespace nightglass::cuda {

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

NG_DEVICE float quick_tanh(float v) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(v));
  return v;
#else
  return fmaf(2, quick_logistic(2 * v), -1);
#endif
}

NG_DEVICE float quick_swish(float v) {
  const float half = v / 2;
  return fmaf(half, quick_tanh(half), half);
}

/// The special function units are its limit, so it asks them only once: mish(v) is v (1 + t) times a smooth function of
/// t = tanh(v / 2 + c). The polynomial is that function's minimax fit, within 2e-4 of its value and exact at t = 1.
NG_DEVICE float quick_mish(float v) {
  const float t = quick_tanh(fmaf(v, 0.5F, -0.14375F));
  float rest = 0.016854642F;
#pragma unroll
  for (const float coefficient : {0.007086043F, -0.123094474F, -0.09032107F, 0.68947486F})
    rest = fmaf(rest, t, coefficient);
  return fmaf(v, t, v) * rest;
}

NG_DEVICE float quick_mish_slope(float v) {
  const float e = quick_exp(fminf(v, 20.F));
  const float rest = 2 * quick_reciprocal(e * (e + 2) + 2);
  return 1 - rest + v * rest * rest * e * (e + 1);
}

template <int kCount, class Function>
NG_DEVICE void replace_each(Block (&blocks)[kCount], const Function& function) {
#pragma unroll
  for (Block& block : blocks) block = Block::of([&](int i) { return function(block[i]); });
}

/// The same for a long function. The values rotate past one copy of it, and so stay in registers.
template <int kCount, class Function>
NG_DEVICE void replace_in_turn(Block (&blocks)[kCount], const Function& function) {
#pragma unroll 1
  for (int done = 0; done < kCount; ++done) {
    Block block = blocks[0];
#pragma unroll 1
    for (int turn = 0; turn < kBlock; ++turn) {
      const float last = function(block[0]);
      block = Block::of([&](int i) { return i + 1 < kBlock ? block[(i + 1) % kBlock] : last; });
    }
#pragma unroll
    for (int i = 1; i < kCount; ++i) blocks[i - 1] = blocks[i];
    blocks[kCount - 1] = block;
  }
}

template <class T, int kCount>
NG_DEVICE void activate(ops::Activation activation, Block (&blocks)[kCount]) {
  using ops::Activation;
  const auto apply = [&](const auto& function) { replace_each(blocks, function); };
  if (activation == Activation::linear) return;
  if (activation == Activation::leaky) return apply([](float v) { return fmaxf(v, 0.1F * v); });
  if constexpr (!std::is_same_v<T, float>) {
    if (activation == Activation::mish) return apply([](float v) { return quick_mish(v); });
    if (activation == Activation::swish) return apply([](float v) { return quick_swish(v); });
    if (activation == Activation::logistic) return apply([](float v) { return quick_logistic(v); });
    if (activation == Activation::relu) return apply([](float v) { return greater(v, 0.F); });
  }
  replace_in_turn(blocks, [&](float v) { return ops::activate(activation, v); });
}

template <class T>
NG_DEVICE Block activate(ops::Activation activation, const Block& block) {
  Block one[] = {block};
  activate<T>(activation, one);
  return one[0];
}

/// Replaces each value by the activation's slope there.
template <class T, int kCount>
NG_DEVICE void find_slopes(ops::Activation activation, Block (&blocks)[kCount]) {
  using ops::Activation;
  const auto apply = [&](const auto& function) { replace_each(blocks, function); };
  if (activation == Activation::linear) return apply([](float /*v*/) { return 1.F; });
  if (activation == Activation::leaky) return apply([](float v) { return ops::slope(Activation::leaky, v); });
  if constexpr (!std::is_same_v<T, float>) {
    if (activation == Activation::mish) return apply([](float v) { return quick_mish_slope(v); });
    if (activation == Activation::swish)
      return apply([](float v) { return quick_logistic(v) * (1 + v - v * quick_logistic(v)); });
    if (activation == Activation::relu) return apply([](float v) { return ops::slope(Activation::relu, v); });
  }
  replace_in_turn(blocks, [&](float v) { return ops::slope(activation, v); });
}

}  // namespace nightglass::cuda
