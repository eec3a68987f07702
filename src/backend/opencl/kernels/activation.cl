// ops/activation.h, and the slopes of ops/derivatives.h, on quads.

#define LOGISTIC(v) (1 / (1 + exp(-(v))))

float4 clamped(float4 v, float low, float high) {
  return v < low ? low : v > high ? high : v;
}

float4 with_tails(float4 v, float low, float high, float slope, float4 inside) {
  return v < low ? slope * (v - low) : v > high ? 1 + slope * (v - high) : inside;
}

/// Out of line, since a convolution's epilogue would otherwise have sixteen copies of it.
__attribute__((noinline)) float4 activate_slowly(int activation, float4 v) {
  const float4 zero = 0;
  switch (activation) {
    case Activation_relu:
      return GREATER(v, zero);
    case Activation_relu6:
      return clamped(v, 0, 6);
    case Activation_relie:
      return v > 0 ? v : 0.01f * v;
    case Activation_ramp:
      return GREATER(v, zero) + 0.1f * v;
    case Activation_elu:
      return v >= 0 ? v : expm1(v);
    case Activation_selu:
      return 1.0507f * (v >= 0 ? v : 1.6732f * expm1(v));
    case Activation_swish:
      return v * LOGISTIC(v);
    case Activation_mish: {
      const float4 e = exp(v);
      const float4 n = e * (e + 2);
      return v > 20 ? v : v * n / (n + 2);
    }
    case Activation_hard_mish:
      return v * clamped(v / 2 + 1, 0, 1);
    case Activation_logistic:
      return LOGISTIC(v);
    case Activation_loggy:
      return 2 * LOGISTIC(v) - 1;
    case Activation_tanh:
      return tanh(v);
    case Activation_hardtan:
      return clamped(v, -1, 1);
    case Activation_lhtan:
      return with_tails(v, 0, 1, 0.001f, v);
    case Activation_plse:
      return with_tails(v, -4, 4, 0.01f, v / 8 + 0.5f);
    case Activation_stair: {
      const float4 steps = floor(v / 2);
      return steps + GREATER(v - 2 * steps - 1, zero);
    }
    case Activation_gelu:
      return 0.5f * v * (1 + tanh(0.797885f * v + 0.035677f * v * v * v));
  }
  return v;
}

float4 activate(int activation, float4 v) {
  if (activation == Activation_leaky) return v > 0 ? v : 0.1f * v;
  return activation == Activation_linear ? v : activate_slowly(activation, v);
}

float4 within(float4 v, float low, float high, float4 inside, float4 outside) {
  return v > low && v < high ? inside : outside;
}

float4 slope(int activation, float4 v) {
  const float4 one = 1;
  switch (activation) {
    case Activation_relu:
      return v > 0 ? one : 0.0f;
    case Activation_relu6:
      return within(v, 0, 6, 1, 0);
    case Activation_leaky:
      return v > 0 ? one : 0.1f;
    case Activation_relie:
      return v > 0 ? one : 0.01f;
    case Activation_ramp:
      return v > 0 ? 1.1f * one : 0.1f;
    case Activation_elu:
      return v >= 0 ? one : exp(v);
    case Activation_selu:
      return 1.0507f * (v >= 0 ? one : 1.6732f * exp(v));
    case Activation_swish:
      return LOGISTIC(v) * (1 + v * LOGISTIC(-v));
    case Activation_mish: {
      const float4 e = exp(LESSER(v, 20 * one));
      const float4 rest = 2 / (e * (e + 2) + 2);
      return 1 - rest + v * rest * rest * e * (e + 1);
    }
    case Activation_hard_mish:
      return v > 0 ? one : within(v, -2, 1, v + 1, 0);
    case Activation_logistic:
      return LOGISTIC(v) * LOGISTIC(-v);
    case Activation_loggy:
      return 2 * LOGISTIC(v) * LOGISTIC(-v);
    case Activation_tanh:
      return 1 - tanh(v) * tanh(v);
    case Activation_hardtan:
      return within(v, -1, 1, 1, 0);
    case Activation_lhtan:
      return within(v, 0, 1, 1, 0.001f);
    case Activation_plse:
      return within(v, -4, 4, 0.125f, 0.01f);
    case Activation_stair:
      return v - 2 * floor(v / 2) > 1 ? one : 0.0f;
    case Activation_gelu: {
      const float4 t = tanh(0.797885f * v + 0.035677f * v * v * v);
      return 0.5f * (1 + t + v * (1 - t * t) * (0.797885f + 3 * 0.035677f * v * v));
    }
  }
  return 1;
}
