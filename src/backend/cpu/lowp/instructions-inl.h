// What Highway 1.0 lacks for int8 and bf16: dot products, and narrowing stores. Only microkernels.cc includes this.
//
// Instructions that only some processors of a target have are written as assembly, since their intrinsics cannot be
// inlined into code that is compiled for all of them.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<decltype(kFloats)> kSums;
constexpr hn::Rebind<std::uint8_t, decltype(kFloats)> kBlockBytes;
using Sums = hn::Vec<decltype(kSums)>;

HWY_INLINE Sums as_integers(Vector v) {
  return hn::BitCast(kSums, v);
}

// Each Dot adds to each lane of `sum` the products of the values in that lane of `input` and of `weights`.

struct PortableDot {
  static HWY_INLINE Vector add(Vector sum, Vector input, Vector weights) {
    Sums total = as_integers(sum);
    NG_UNROLL for (int shift = 0; shift < 32; shift += 8) {
      total += (hn::ShiftRightSame(as_integers(input), shift) & hn::Set(kSums, 0xFF)) *
               hn::ShiftRight<24>(hn::ShiftLeftSame(as_integers(weights), 24 - shift));
    }
    return hn::BitCast(kFloats, total);
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4

/// It would saturate, but for `ops::weight_scale`.
struct PairwiseDot {
  static HWY_INLINE Vector add(Vector sum, Vector input, Vector weights) {
    const auto bytes = as_integers(input).raw;
    const auto factors = as_integers(weights).raw;
#if HWY_TARGET <= HWY_AVX3
    const Sums products{_mm512_madd_epi16(_mm512_maddubs_epi16(bytes, factors), _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
    const Sums products{_mm256_madd_epi16(_mm256_maddubs_epi16(bytes, factors), _mm256_set1_epi16(1))};
#else
    const Sums products{_mm_madd_epi16(_mm_maddubs_epi16(bytes, factors), _mm_set1_epi16(1))};
#endif
    Sums total = as_integers(sum) + products;
    asm("" : "+v"(total.raw));  // or GCC gathers a whole tile's products first, and runs out of registers
    return hn::BitCast(kFloats, total);
  }
};

#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

struct VnniDot {
  static HWY_INLINE Vector add(Vector sum, Vector input, Vector weights) {
    auto total = sum.raw;
#if HWY_TARGET <= HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(input.raw), "v"(weights.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(input.raw), "x"(weights.raw));
#endif
    return Vector{total};
  }
};

#endif
#if NG_TARGET_IS_NEON

/// It takes only signed bytes.
struct ArmDot {
  static HWY_INLINE Vector add(Vector sum, Vector input, Vector weights) {
    auto total = sum.raw;
    const Sums centred = as_integers(input) ^ hn::Set(kSums, static_cast<std::int32_t>(0x80808080));
    asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(centred.raw), "w"(weights.raw));
    return Vector(total);
  }
};

/// Two products of bytes fit 16 bits here too, but for `ops::weight_scale` they must be neighbours.
struct WideningDot {
  static HWY_INLINE Vector add(Vector sum, Vector input, Vector weights) {
    const int8x16_t centred = veorq_s8(vreinterpretq_s8_f32(input.raw), vdupq_n_s8(-128));
    const int8x16_t factors = vreinterpretq_s8_f32(weights.raw);
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(centred), vget_low_s8(factors)), vmull_high_s8(centred, factors));
    return Vector(vreinterpretq_f32_s32(vpadalq_s16(vreinterpretq_s32_f32(sum.raw), pairs)));
  }
};

#endif

/// Reads and writes one block of a pixel, or two that are `block` bytes apart. For uint8 the floats are 0 to 255.
template <ElementType kType>
struct Stored;

template <>
struct Stored<ElementType::float32> {
  static HWY_INLINE Vector read(const std::byte* from) { return load(reinterpret_cast<const float*>(from)); }
  static HWY_INLINE void write(Vector v, std::byte* to) { store(v, reinterpret_cast<float*>(to)); }
  static HWY_INLINE void write(Vector first, Vector second, std::byte* to, Stride block) {
    write(first, to);
    write(second, to + block);
  }
};

template <>
struct Stored<ElementType::uint8> {
  static HWY_INLINE Vector read(const std::byte* from) {
    return hn::ConvertTo(kFloats,
                         hn::PromoteTo(kSums, hn::LoadU(kBlockBytes, reinterpret_cast<const std::uint8_t*>(from))));
  }
  static HWY_INLINE void write(Vector v, std::byte* to) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(hn::Max(v, all(0)).raw)));
#else
    hn::StoreU(hn::DemoteTo(kBlockBytes, hn::NearestInt(clamp(v, 0, 255))), kBlockBytes,
               reinterpret_cast<std::uint8_t*>(to));
#endif
  }
  static HWY_INLINE void write(Vector first, Vector second, std::byte* to, [[maybe_unused]] Stride block) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    const __m512i halves = _mm512_packs_epi32(_mm512_cvtps_epi32(first.raw), _mm512_cvtps_epi32(second.raw));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
    const __m512i bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(halves, halves));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_castsi512_si256(bytes));
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
    const __m256i halves = _mm256_packs_epi32(_mm256_cvtps_epi32(first.raw), _mm256_cvtps_epi32(second.raw));
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0);
    const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves, halves), order);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(bytes));
#else
    write(first, to);
    write(second, to + block);
#endif
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

constexpr bool kMayHaveBfloat = true;

// Activations to four digits, which is more than 8 or 16 bits keep, in half the instructions.

HWY_INLINE Vector rough_exp(Vector v) {
  constexpr int kRoundDown = 1;
  const Vector power = hn::Min(all(28), v * all(std::numbers::log2e_v<float>));
  const Vector r{_mm512_reduce_ps(power.raw, kRoundDown)};
  const Vector p =
      hn::MulAdd(hn::MulAdd(mul_add(0.07802452F, r, all(0.22606716F)), r, all(0.69583356F)), r, all(0.99992522F));
  return Vector{_mm512_scalef_ps(p.raw, power.raw)};
}

/// v·n / (n + 2) for mish, and v·e / (e + 1) for swish.
template <bool kMish>
HWY_INLINE Vector rough_gate(Vector v) {
  v = at_least(all(-kExpLimit), v);
  const Vector e = rough_exp(v);
  const Vector n = kMish ? e * (e + all(2)) : e;
  return v * n * hn::ApproximateReciprocal(n + all(kMish ? 2 : 1));
}

struct BfloatDot {
  static HWY_INLINE Vector add(Vector sum, Vector input, Vector weights) {
    __m512 total = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(input.raw), "v"(weights.raw));
    return Vector{total};
  }
};

template <>
struct Stored<ElementType::bfloat16> {
  static HWY_INLINE Vector read(const std::byte* from) {
    const __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
    return Vector{_mm512_castsi512_ps(_mm512_slli_epi32(wide, 16))};
  }
  static HWY_INLINE void write(Vector v, std::byte* to) {
    __m256i halves;
    asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(v.raw));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), halves);
  }
  static HWY_INLINE void write(Vector first, Vector second, std::byte* to, Stride /*block*/) {
    __m512i halves;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first.raw), "v"(second.raw));
    _mm512_storeu_si512(to, halves);
  }
};

#else

constexpr bool kMayHaveBfloat = false;

template <bool kMish>
HWY_INLINE Vector rough_gate(Vector v) {
  return kMish ? mish(v) : swish(v);
}

#endif

/// Calls `action` with the Stored of a type.
template <class Action>
HWY_INLINE void with_stored(ElementType type, const Action& action) {
  if (type == ElementType::float32) return action(Stored<ElementType::float32>{});
  if (type == ElementType::uint8) return action(Stored<ElementType::uint8>{});
  action(Stored<kMayHaveBfloat ? ElementType::bfloat16 : ElementType::float32>{});
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
