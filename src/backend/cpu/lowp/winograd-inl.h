// The transforms of Winograd's F(2x2, 3x3), for one instruction set. Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

using lowp::kPoints;
using lowp::kWindow;

/// From a window to the points 0, 1, -1 and infinity along both axes.
template <class V>
HWY_INLINE void to_points(V* window) {
  const auto along = [](V* d, int stride) HWY_ATTR {
    const V second = d[stride];
    const V third = d[2 * stride];
    d[0] = d[0] - third;
    d[stride] = second + third;
    d[2 * stride] = third - second;
    d[3 * stride] = d[3 * stride] - second;
  };
  NG_UNROLL for (int j = 0; j < kWindow; ++j) along(window + j, kWindow);
  NG_UNROLL for (int i = 0; i < kWindow; ++i) along(window + i * kWindow, 1);
}

#if HWY_TARGET != HWY_SCALAR

template <class Halves>
void bfloat_points(const lowp::WinogradInput& input) {
  constexpr Stride kBlock = 2 * kLanes;
  const Stride point_stride = input.point_stride;
  for (Stride at = 0; at < input.blocks * kBlock; at += kBlock) {
    Vectors<kPoints> window;
    NG_UNROLL for (int i = 0; i < kPoints; ++i) window[i] = Halves::read(input.pixels[i] + at);
    to_points(window);
    std::byte* to = input.points + at;
    NG_UNROLL for (int i = 0; i < kPoints; ++i, to += point_stride) Halves::write(window[i], to);
  }
}

constexpr hn::Repartition<std::int16_t, decltype(kFloats)> kShorts;
constexpr hn::Rebind<std::uint8_t, decltype(kShorts)> kShortBytes;
using Shorts = hn::Vec<decltype(kShorts)>;
template <int kCount>
using ShortVectors = Shorts[kCount];  // NOLINT(modernize-avoid-c-arrays): as Vectors

/// From each point's vector of magnitudes to its scale, and the factor in Q15 that brings it within ±127.
HWY_INLINE void fit_to_bytes(ShortVectors<kPoints>& largest, float* scales, std::int32_t* factors) {
  // Each round halves the lanes of a point, and puts the points of two vectors into one.
  NG_UNROLL for (int count = kPoints / 2; count >= kPoints / kLanes; count /= 2) {
    NG_UNROLL for (int i = 0; i < count; ++i) {
      const Sums low = hn::BitCast(kSums, largest[2 * i]);
      const Sums high = hn::BitCast(kSums, largest[2 * i + 1]);
      largest[i] = hn::Max(hn::BitCast(kShorts, hn::ConcatEven(kSums, high, low)),
                           hn::BitCast(kShorts, hn::ConcatOdd(kSums, high, low)));
    }
  }
  NG_UNROLL for (int i = 0; i < kPoints / kLanes; ++i) {
    const Sums pairs = hn::BitCast(kSums, largest[i]);
    const Sums most = hn::Max(hn::Max(hn::ShiftRight<16>(pairs), pairs & hn::Set(kSums, 0xFFFF)), hn::Set(kSums, 127));
    const Sums factor = hn::NearestInt(all(127 * 32767) / hn::ConvertTo(kFloats, most));
    store(all(32767) / hn::ConvertTo(kFloats, factor), scales + i * kLanes);
    hn::StoreU(factor | hn::ShiftLeft<16>(factor), kSums, factors + i * kLanes);
  }
}

/// The points are exact in 16 bits. Most are differences of neighbours, and fit 8 bits without loss.
void byte_points(const lowp::WinogradInput& input) {
  constexpr int kSumPoint = kWindow + 1;  // the only one in which the zero point does not cancel
  const Stride channels = Stride{input.blocks} * kLanes;
  const Shorts zero_points = hn::Set(kShorts, static_cast<std::int16_t>(4 * input.zero_point));
  ShortVectors<kPoints> largest;
  NG_UNROLL for (Shorts& one : largest) one = hn::Zero(kShorts);
  std::int16_t* spare = input.spare;
  for (Stride at = 0; at < channels; at += 2 * kLanes) {
    ShortVectors<kPoints> window;
    NG_UNROLL for (int i = 0; i < kPoints; ++i) {
      window[i] =
          hn::PromoteTo(kShorts, hn::LoadU(kShortBytes, reinterpret_cast<const std::uint8_t*>(input.pixels[i] + at)));
    }
    to_points(window);
    window[kSumPoint] -= zero_points;
    NG_UNROLL for (int i = 0; i < kPoints; ++i, spare += 2 * kLanes) {
      largest[i] = hn::Max(largest[i], hn::Abs(window[i]));
      hn::StoreU(window[i], kShorts, spare);
    }
  }

  HWY_ALIGN std::int32_t factors[kPoints];  // NOLINT(modernize-avoid-c-arrays): as Vectors
  fit_to_bytes(largest, input.scales, factors);
  const Stride point_stride = input.point_stride;
  spare = input.spare;
  for (Stride at = 0; at < channels; at += 2 * kLanes) {
    auto* to = reinterpret_cast<std::uint8_t*>(input.points + at);
    NG_UNROLL for (int i = 0; i < kPoints; ++i, spare += 2 * kLanes, to += point_stride) {
      const Shorts scaled =
          hn::MulFixedPoint15(hn::LoadU(kShorts, spare), hn::BitCast(kShorts, hn::Set(kSums, factors[i])));
      const Shorts centred = scaled + hn::Set(kShorts, 128);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi16_epi8(centred.raw));
#else
      hn::StoreU(hn::DemoteTo(kShortBytes, centred), kShortBytes, to);
#endif
    }
  }
}

void winograd_input(ElementType type, const lowp::WinogradInput& input) {
  if (type == ElementType::uint8) return byte_points(input);
  if constexpr (kMayHaveBfloat)
    bfloat_points<Stored<kMayHaveBfloat ? ElementType::bfloat16 : ElementType::float32>>(input);
}

#else

constexpr std::nullptr_t winograd_input = nullptr;  // NOLINT(readability-identifier-naming): as the function

#endif

template <bool kIntegers>
void from_points(const lowp::WinogradOutput output) {
  const Stride row = Stride{output.vectors} * kLanes;
  for (Stride filter = 0; filter < row; filter += kLanes) {
    Vectors<kPoints> weight_scales;
    NG_UNROLL for (int i = 0; i < kPoints; ++i) weight_scales[i] =
        kIntegers ? load(output.weight_scales + i * row + filter) : all(1);
    for (int tile = 0; tile < output.tiles; ++tile) {
      const float* sums = output.sums + tile * row + filter;
      Vectors<2 * kWindow> rows;
      NG_UNROLL for (int i = 0; i < kWindow; ++i) {
        Vectors<kWindow> m;
        NG_UNROLL for (int j = 0; j < kWindow; ++j, sums += output.point_stride) {
          m[j] = load(sums);
          if constexpr (kIntegers) {
            const int point = i * kWindow + j;
            m[j] = hn::ConvertTo(kFloats, as_integers(m[j])) * weight_scales[point] *
                   all(output.input_scales[tile * kPoints + point]);
          }
        }
        rows[i] = m[0] + m[1] + m[2];
        rows[kWindow + i] = m[1] - m[2] + m[3];
      }
      NG_UNROLL for (int column = 0; column < 2; ++column) {
        const Vector* m = rows + column * kWindow;
        const Stride at = (2 * tile + column) * row + filter;
        store(m[0] + m[1] + m[2], output.top + at);
        store(m[1] - m[2] + m[3], output.bottom + at);
      }
    }
  }
}

void winograd_output(const lowp::WinogradOutput& output) {
  output.input_scales != nullptr ? from_points<true>(output) : from_points<false>(output);
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
