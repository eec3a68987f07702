#ifdef __cplusplus
#pragma once

#include "ops/portable.h"

namespace nightglass::ops {

enum class Activation : std::uint8_t {
  linear,
  relu,
  relu6,
  leaky,
  relie,
  ramp,
  elu,
  selu,
  swish,
  mish,
  hard_mish,
  logistic,
  loggy,
  tanh,
  hardtan,
  lhtan,
  plse,
  stair,
  gelu,
};
#endif

/// `inside` from `low` to `high`, and beyond them a shallow slope away from 0 and 1.
NG_PORTABLE Pack with_tails(Pack v, float low, float high, float slope, Pack inside) {
  return v < low ? slope * (v - low) : v > high ? 1 + slope * (v - high) : inside;
}

/// All but linear and leaky.
NG_OUT_OF_LINE Pack activate_uncommon(Activation activation, Pack v) {
  switch (activation) {
    case Activation::relu:
      return greater(v, 0.F);
    case Activation::relu6:
      return clamped(v, 0.F, 6.F);
    case Activation::relie:
      return v > 0 ? v : 0.01F * v;
    case Activation::ramp:
      return greater(v, 0.F) + 0.1F * v;
    case Activation::elu:
      return v >= 0 ? v : expm1f(v);
    case Activation::selu:
      return 1.0507F * (v >= 0 ? v : 1.6732F * expm1f(v));
    case Activation::swish:
      return v * logistic(v);
    case Activation::mish: {
      // v·tanh(ln(1 + e^v)), with one exponential: the tanh is n/(n + 2).
      const Pack e = expf(v);
      const Pack n = e * (e + 2);
      return v > 20 ? v : v * n / (n + 2);
    }
    case Activation::hard_mish:
      return v * clamped(v / 2 + 1, 0.F, 1.F);
    case Activation::logistic:
      return logistic(v);
    case Activation::loggy:
      return 2 * logistic(v) - 1;
    case Activation::tanh:
      return tanhf(v);
    case Activation::hardtan:
      return clamped(v, -1.F, 1.F);
    case Activation::lhtan:
      return with_tails(v, 0, 1, 0.001F, v);
    case Activation::plse:
      return with_tails(v, -4, 4, 0.01F, v / 8 + 0.5F);
    case Activation::stair: {
      const Pack steps = floorf(v / 2);
      return steps + greater(v - 2 * steps - 1, 0.F);
    }
    case Activation::gelu:
      return 0.5F * v * (1 + tanhf(0.797885F * v + 0.035677F * v * v * v));
    default:
      return v;
  }
}

NG_PORTABLE Pack activate(Activation activation, Pack v) {
  if (activation == Activation::leaky) return v > 0 ? v : 0.1F * v;
  return activation == Activation::linear ? v : activate_uncommon(activation, v);
}

NG_PORTABLE Pack within(Pack v, float low, float high, Pack inside, Pack outside) {
  return v > low && v < high ? inside : outside;
}

/// The derivative of `activate` at `v`. At a corner it is that of the left side, as in Darknet.
NG_PORTABLE Pack slope(Activation activation, Pack v) {
  const Pack one = 1;
  switch (activation) {
    case Activation::linear:
      return 1;
    case Activation::relu:
      return v > 0 ? one : 0.F;
    case Activation::relu6:
      return within(v, 0, 6, 1, 0);
    case Activation::leaky:
      return v > 0 ? one : 0.1F;
    case Activation::relie:
      return v > 0 ? one : 0.01F;
    case Activation::ramp:
      return v > 0 ? 1.1F * one : 0.1F;
    case Activation::elu:
      return v >= 0 ? one : expf(v);
    case Activation::selu:
      return 1.0507F * (v >= 0 ? one : 1.6732F * expf(v));
    case Activation::swish:
      return logistic(v) * (1 + v * logistic(-v));
    case Activation::mish: {
      const Pack e = expf(lesser(v, 20.F));
      const Pack rest = 2 / (e * (e + 2) + 2);  // 1 - tanh(ln(1 + e))
      return 1 - rest + v * rest * rest * e * (e + 1);
    }
    case Activation::hard_mish:
      return v > 0 ? one : within(v, -2, 1, v + 1, 0);
    case Activation::logistic:
      return logistic(v) * logistic(-v);
    case Activation::loggy:
      return 2 * logistic(v) * logistic(-v);
    case Activation::tanh:
      return 1 - tanhf(v) * tanhf(v);
    case Activation::hardtan:
      return within(v, -1, 1, 1, 0);
    case Activation::lhtan:
      return within(v, 0, 1, 1, 0.001F);
    case Activation::plse:
      return within(v, -4, 4, 0.125F, 0.01F);
    case Activation::stair:
      return v - 2 * floorf(v / 2) > 1 ? one : 0.F;
    case Activation::gelu: {
      const Pack t = tanhf(0.797885F * v + 0.035677F * v * v * v);
      return 0.5F * (1 + t + v * (1 - t * t) * (0.797885F + 3 * 0.035677F * v * v));
    }
  }
  return 1;
}

#ifdef __cplusplus
}  // namespace nightglass::ops
#endif
