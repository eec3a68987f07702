// Vectors and activations, for one instruction set. Only the two microkernels.cc include this.

#ifndef NG_UNROLL
// Arrays of vectors stay in registers only if every index is a constant. The longest has 26.
#define NG_UNROLL _Pragma("GCC unroll 26")
#endif

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
using Vector = hn::Vec<decltype(kFloats)>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));
constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 || kLanes == 16;
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;

template <int kCount>
using Vectors = Vector[kCount];  // NOLINT(modernize-avoid-c-arrays): std::array is compiled for the baseline

HWY_INLINE Vector load(const float* from) {
  return hn::LoadU(kFloats, from);
}

HWY_INLINE void store(Vector value, float* to) {
  hn::StoreU(value, kFloats, to);
}

HWY_INLINE Vector all(float value) {
  return hn::Set(kFloats, value);
}

/// The same address, but the compiler no longer knows it. Else it works out those of a whole tile ahead of the
/// products, and keeps them in registers that the sums need.
HWY_INLINE float* afresh(float* address) {
  asm volatile("" : "+r"(address));
  return address;
}

/// Asks for vectors that will soon be read.
template <int kCount>
HWY_INLINE void fetch(const float* first) {
  NG_UNROLL for (int i = 0; i < kCount * kLanes; i += kLineFloats) __builtin_prefetch(first + i);
}

/// Asks for the right to write them. Another core may have had them last.
template <int kCount>
HWY_INLINE void claim(const float* first) {
  NG_UNROLL for (int i = 0; i < kCount * kLanes; i += kLineFloats) {
#if HWY_ARCH_X86 && !HWY_COMPILER_CLANG  // which cannot print the operand
    // The compiler would only fetch them for reading. Processors that lack this instruction ignore it.
    asm volatile("prefetchw %a0" : : "p"(first + i));
#else
    __builtin_prefetch(first + i, 1);
#endif
  }
}

HWY_INLINE Vector gathered(const Gathered& vectors, int i) {
  return vectors.sources[i] < 0 ? all(0) : load(vectors.from + vectors.sources[i]);
}

/// factor·a + b
HWY_INLINE Vector mul_add(float factor, Vector a, Vector b) {
  return hn::MulAdd(all(factor), a, b);
}

// With these a NaN in `v` stays one, and does not pass for the limit. The x86 instructions give their second operand.
constexpr bool kSecondOperandWins = HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

HWY_INLINE Vector at_least(Vector low, Vector v) {
  return kSecondOperandWins ? hn::Max(low, v) : hn::IfThenElse(v < low, low, v);
}

HWY_INLINE Vector clamp(Vector v, float low, float high) {
  v = at_least(all(low), v);
  return kSecondOperandWins ? hn::Min(all(high), v) : hn::IfThenElse(v > all(high), all(high), v);
}

/// Past this, e^v changes no activation by as much as a rounding, and stopping here keeps denormal numbers away.
constexpr float kExpLimit = 40;

/// e^v to two units in the last place, for |v| up to twice kExpLimit: 2^n times a polynomial in the remainder.
HWY_INLINE Vector exp_of_small(Vector v) {
  constexpr hn::RebindToSigned<decltype(kFloats)> kIntegers;
  constexpr float kRoundToInteger = 0x1.8p23F + 127;  // leaves n, with the exponent's bias, in the low bits
  const Vector shifted = mul_add(std::numbers::log2e_v<float>, v, all(kRoundToInteger));
  const Vector n = shifted - all(kRoundToInteger);
  // ln 2 in two parts, the first short enough for an exact product.
  // NOLINTNEXTLINE(modernize-use-std-numbers)
  const Vector r = mul_add(2.12194440e-4F, n, mul_add(-0.693359375F, n, v));
  Vector p = mul_add(1.F / 720, r, all(1.F / 120));
  p = hn::MulAdd(p, r, all(1.F / 24));
  p = hn::MulAdd(p, r, all(1.F / 6));
  p = hn::MulAdd(p, r, all(0.5F));
  p = hn::MulAdd(p, r, all(1));
  p = hn::MulAdd(p, r, all(1));
  return p * hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kIntegers, shifted)));
}

HWY_INLINE Vector logistic(Vector v) {
  return all(1) / (all(1) + exp_of_small(clamp(hn::Neg(v), -kExpLimit, kExpLimit)));
}

HWY_INLINE Vector swish(Vector v) {
  v = at_least(all(-kExpLimit), v);
  return v / (all(1) + exp_of_small(hn::Max(hn::Neg(v), all(-kExpLimit))));
}

HWY_INLINE Vector mish(Vector v) {
  v = at_least(all(-kExpLimit), v);
  const Vector e = exp_of_small(hn::Min(v, all(kExpLimit / 2)));
  const Vector n = e * (e + all(2));
  return v * (n / (n + all(2)));
}

HWY_INLINE Vector relu6(Vector v) {
  return clamp(v, 0, 6);
}

template <Vector (*kFunction)(Vector)>
void map(const float* from, float* to, Stride count) {
  for (Stride i = 0; i < count * kLanes; i += kLanes) store(kFunction(load(from + i)), to + i);
}

/// The activations that are max(v, slope·v), which microkernels apply while the sums are still in registers.
/// Any other has slope 1 here, and takes a pass of its own over values that are still in the first-level cache.
struct Rectifier {
  float slope = 1;
  bool is_all = true;

  explicit Rectifier(ops::Activation activation) {
    using ops::Activation;
    if (activation == Activation::leaky || activation == Activation::relie || activation == Activation::relu) {
      slope = -ops::activate(activation, -1);
    } else {
      is_all = activation == Activation::linear;
    }
  }
};

HWY_INLINE Vector rectify(Vector v, Vector slope) {
  return hn::Max(v * slope, v);
}

void activate(ops::Activation activation, const float* from, float* to, Stride count) {
  using ops::Activation;
  if (activation == Activation::mish) return map<mish>(from, to, count);
  if (activation == Activation::swish) return map<swish>(from, to, count);
  if (activation == Activation::logistic) return map<logistic>(from, to, count);
  if (activation == Activation::relu6) return map<relu6>(from, to, count);
  if (activation == Activation::linear && from == to) return;
  if (const Rectifier rectifier(activation); rectifier.is_all) {
    for (Stride i = 0; i < count * kLanes; i += kLanes) store(rectify(load(from + i), all(rectifier.slope)), to + i);
  } else {
    for (Stride i = 0; i < count * kLanes; ++i) to[i] = ops::activate(activation, from[i]);
  }
}

void add(const float* a, const float* b, float* to, Stride count) {
  for (Stride i = 0; i < count * kLanes; i += kLanes) store(load(a + i) + load(b + i), to + i);
}

/// The part of an epilogue that the Rectifier leaves.
HWY_INLINE void finish_in_place(const ops::Epilogue& epilogue, float* values, const float* residual, Stride count) {
  if (!Rectifier(epilogue.activation).is_all) activate(epilogue.activation, values, values, count);
  if (!epilogue.residual) return;
  add(values, residual, values, count);
  activate(epilogue.after_residual, values, values, count);
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
