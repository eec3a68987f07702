// The int8 and bf16 GEMM in vector registers, for one instruction set. Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

/// A word at any address, in every lane.
HWY_INLINE Vector broadcast_word(const std::byte* from) {
  std::int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::BitCast(kFloats, hn::Set(kSums, word));
}

template <class Dot, int kPixels, int kVectors>
void multiply_tiles(lowp::Gemm& gemm, int first_pixel, int tiles) {
  const Stride pixel = gemm.pixel;
  const Stride upcoming_step = gemm.upcoming_step;
  const std::byte* upcoming = gemm.upcoming;
  for (; tiles > 0; --tiles, first_pixel += kPixels) {
    Vectors<kPixels * kVectors> sums;
    NG_UNROLL for (int i = 0; i < kPixels * kVectors; ++i) sums[i] = load(gemm.start + i % kVectors * kLanes);
    const float* weights = gemm.weights;
    for (const Stride segment : gemm.segments) {
      const std::byte* input = gemm.input + first_pixel * pixel + segment;
      const std::byte* const end = input + gemm.words * lowp::kWordBytes;
      do {
        __builtin_prefetch(std::exchange(upcoming, upcoming + upcoming_step), 0, 2);
        Vectors<kVectors> filters;
        NG_UNROLL for (int v = 0; v < kVectors; ++v, weights += kLanes) filters[v] = load(weights);
        NG_UNROLL for (int p = 0; p < kPixels; ++p) {
          const Vector word = broadcast_word(input + p * pixel);
          NG_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[p * kVectors + v] = Dot::add(sums[p * kVectors + v], word, filters[v]);
          }
        }
      } while ((input += lowp::kWordBytes) != end);
    }
    float* const to = gemm.sums + first_pixel * kVectors * kLanes;
    NG_UNROLL for (int i = 0; i < kPixels * kVectors; ++i) store(sums[i], to + i * kLanes);
  }
  gemm.upcoming = upcoming;
}

template <class Dot, int kVectors = kPanelVectors>
void multiply(lowp::Gemm& gemm) {
  if constexpr (kVectors > 1) {
    if (gemm.vectors < kVectors) return multiply<Dot, kVectors - 1>(gemm);
  }
  // A tile of two pixels waits for its loads, so eight become two tiles of four.
  const int pixels = round_up(gemm.pixels, 2);
  if (pixels == 2) return multiply_tiles<Dot, 2, kVectors>(gemm, 0, 1);
  const int fours = (kTilePixels - pixels % kTilePixels) % kTilePixels / 2;
  const int sixes = (pixels - 4 * fours) / kTilePixels;
  multiply_tiles<Dot, kTilePixels, kVectors>(gemm, 0, sixes);
  if (fours > 0) multiply_tiles<Dot, 4, kVectors>(gemm, sixes * kTilePixels, fours);
}

std::vector<lowp::Multiplier> multipliers() {
  constexpr ElementType kBytes = ElementType::uint8;
  std::vector<lowp::Multiplier> found;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  found = lowp::amx_multipliers();
  if (__builtin_cpu_supports("avx512vnni")) found.push_back({"VNNI", kBytes, multiply<VnniDot>});
  if (__builtin_cpu_supports("avx512bf16"))
    found.push_back({"AVX512_BF16", ElementType::bfloat16, multiply<BfloatDot>});
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  if (__builtin_cpu_supports("avxvnni")) found.push_back({"AVX_VNNI", kBytes, multiply<VnniDot>});
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  found.push_back({"pairwise", kBytes, multiply<PairwiseDot>});
#elif NG_TARGET_IS_NEON
  if (os::has_arm_dot_products()) found.push_back({"dotprod", kBytes, multiply<ArmDot>, false, 128});
  found.push_back({"widening", kBytes, multiply<WideningDot>, false, 128});
#else
  found.push_back({"portable", kBytes, multiply<PortableDot>});
#endif
  return found;
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
