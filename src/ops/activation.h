#pragma once

#include <cmath>
#include <cstdint>

#include "base/numeric.h"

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

NG_PORTABLE float logistic(float v) {
  return 1 / (1 + expf(-v));
}

/// v·tanh(ln(1 + e^v)), with one exponential: the tanh is n/(n + 2) for n = e^v·(e^v + 2).
NG_PORTABLE float mish(float v) {
  if (v > 20) return v;
  const float e = expf(v);
  const float n = e * (e + 2);
  return v * n / (n + 2);
}

NG_PORTABLE float clamp(float v, float low, float high) {
  return lesser(greater(v, low), high);
}

/// `inside` from `low` to `high`, and beyond them a shallow slope away from 0 and 1.
NG_PORTABLE float with_tails(float v, float low, float high, float slope, float inside) {
  if (v < low) return slope * (v - low);
  return v > high ? 1 + slope * (v - high) : inside;
}

NG_PORTABLE float activate(Activation activation, float v) {
  switch (activation) {
    case Activation::linear:
      return v;
    case Activation::relu:
      return greater(v, 0.F);
    case Activation::relu6:
      return clamp(v, 0, 6);
    case Activation::leaky:
      return v > 0 ? v : 0.1F * v;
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
    case Activation::mish:
      return mish(v);
    case Activation::hard_mish:
      return v * clamp(v / 2 + 1, 0, 1);
    case Activation::logistic:
      return logistic(v);
    case Activation::loggy:
      return 2 * logistic(v) - 1;
    case Activation::tanh:
      return tanhf(v);
    case Activation::hardtan:
      return clamp(v, -1, 1);
    case Activation::lhtan:
      return with_tails(v, 0, 1, 0.001F, v);
    case Activation::plse:
      return with_tails(v, -4, 4, 0.01F, v / 8 + 0.5F);
    case Activation::stair: {
      const float half = floorf(v / 2);
      return half + greater(v - 2 * half - 1, 0.F);
    }
    case Activation::gelu:
      return 0.5F * v * (1 + tanhf(0.797885F * v + 0.035677F * v * v * v));
  }
  return v;
}

}  // namespace nightglass::ops
