// The two bf16 instructions of AVX-512, which Highway 1.0 lacks. Only routines.cc includes this.
//
// Here a lane holds a pair of bf16 numbers, and is moved about as if it were a float. The instructions are written as
// assembly, since intrinsics cannot be inlined into code that is compiled for all of AVX-512's processors.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

constexpr bool kMayHavePairs = true;

bool has_pairs() {
  return __builtin_cpu_supports("avx512bf16");
}

/// The values of `first` and then of `second`, rounded to the nearest bf16.
HWY_INLINE Vector to_pairs(Vector first, Vector second) {
  __m512 pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first.raw), "v"(second.raw));
  return Vector{pairs};
}

/// sum + a₀·b₀ + a₁·b₁ in each lane
HWY_INLINE Vector dot_pairs(Vector a, Vector b, Vector sum) {
  __m512 result = sum.raw;
  asm("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(a.raw), "v"(b.raw));
  return Vector{result};
}

void gather_pairs(const Gathered& first, const Gathered& second, float* to, const std::int32_t* offsets, int count) {
  const Gathered a = first;
  const Gathered b = second;
  for (int i = 0; i < count; ++i) store(to_pairs(gathered(a, i), gathered(b, i)), to + offsets[i]);
}

decltype(Routines::gather_pairs) gather_pairs_if_any() {
  return has_pairs() ? gather_pairs : nullptr;
}

#else

constexpr bool kMayHavePairs = false;

/// Never called.
[[maybe_unused]] HWY_INLINE Vector dot_pairs(Vector /*a*/, Vector /*b*/, Vector sum) {
  return sum;
}

decltype(Routines::gather_pairs) gather_pairs_if_any() {
  return nullptr;
}

#endif

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
