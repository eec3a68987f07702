// The transforms of Winograd's algorithm in int8 and bf16, for one instruction set. Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

using lowp::kFar;
using lowp::kNear;

/// Along one axis, in place.
template <int kTile, class V>
HWY_INLINE void line_to_points(V* d, int stride) {
  const V first = d[0];
  const V second = d[stride];
  const V third = d[2 * stride];
  const V fourth = d[3 * stride];
  if constexpr (kTile == 2) {
    d[0] = first - third;
    d[stride] = second + third;
    d[2 * stride] = third - second;
    d[3 * stride] = fourth - second;
  } else {
    const auto pair = [&](float node, float other, V* to) HWY_ATTR {
      const V low = mul_add(-other * other, first, third);
      const V high = mul_add(-other * other, second, fourth);
      to[0] = mul_add(node, low, high);
      to[stride] = hn::NegMulAdd(all(node), low, high);
      return low;
    };
    const V low = pair(kNear, kFar, d);
    pair(kFar, kNear, d + 2 * stride);
    d[4 * stride] = mul_add(-kNear * kNear, low, mul_add(-kFar * kFar, third, d[4 * stride]));
  }
}

template <int kTile, class V>
HWY_INLINE void to_points(V* window) {
  constexpr int kWindow = lowp::window_of(kTile);
  NG_UNROLL for (int j = 0; j < kWindow; ++j) line_to_points<kTile>(window + j, kWindow);
  NG_UNROLL for (int i = 0; i < kWindow; ++i) line_to_points<kTile>(window + i * kWindow, 1);
}

/// Along one axis, from a window's sums to outputs that are `stride` apart.
template <int kTile>
HWY_INLINE void line_from_points(const Vector* m, Vector* y, int stride) {
  if constexpr (kTile == 2) {
    y[0] = m[0] + m[1] + m[2];
    y[stride] = m[1] - m[2] + m[3];
  } else {
    const Vector near = m[0] + m[1];
    const Vector far = m[2] + m[3];
    y[0] = near + far;
    y[stride] = mul_add(kNear, m[0] - m[1], all(kFar) * (m[2] - m[3]));
    y[2 * stride] = mul_add(kNear * kNear, near, mul_add(kFar * kFar, far, m[4]));
  }
}

#if HWY_TARGET != HWY_SCALAR

template <class Halves, int kTile>
void bfloat_points(const lowp::WinogradInput& input) {
  constexpr int kPoints = lowp::points_of(kTile);
  constexpr Stride kBlock = 2 * kLanes;
  const Stride point_stride = input.point_stride;
  for (Stride at = 0; at < input.blocks * kBlock; at += kBlock) {
    Vectors<kPoints> window;
    NG_UNROLL for (int i = 0; i < kPoints; ++i) window[i] = Halves::read(input.pixels[i] + at);
    to_points<kTile>(window);
    std::byte* to = input.points + at;
    NG_UNROLL for (int i = 0; i < kPoints; ++i, to += point_stride) Halves::write(window[i], to);
  }
}

constexpr int kBytePoints = lowp::points_of(2);

constexpr hn::Repartition<std::int16_t, decltype(kFloats)> kShorts;
constexpr hn::Rebind<std::uint8_t, decltype(kShorts)> kShortBytes;
using Shorts = hn::Vec<decltype(kShorts)>;
template <int kCount>
using ShortVectors = Shorts[kCount];  // NOLINT(modernize-avoid-c-arrays): as Vectors

/// From each point's vector of magnitudes to its scale, and the factor in Q15 that brings it within ±127.
HWY_INLINE void fit_to_bytes(ShortVectors<kBytePoints>& largest, float* scales, std::int32_t* factors) {
  // Each round halves the lanes of a point, and puts the points of two vectors into one.
  NG_UNROLL for (int count = kBytePoints / 2; count >= kBytePoints / kLanes; count /= 2) {
    NG_UNROLL for (int i = 0; i < count; ++i) {
      const Sums low = hn::BitCast(kSums, largest[2 * i]);
      const Sums high = hn::BitCast(kSums, largest[2 * i + 1]);
      largest[i] = hn::Max(hn::BitCast(kShorts, hn::ConcatEven(kSums, high, low)),
                           hn::BitCast(kShorts, hn::ConcatOdd(kSums, high, low)));
    }
  }
  NG_UNROLL for (int i = 0; i < kBytePoints / kLanes; ++i) {
    const Sums pairs = hn::BitCast(kSums, largest[i]);
    const Sums most = hn::Max(hn::Max(hn::ShiftRight<16>(pairs), pairs & hn::Set(kSums, 0xFFFF)), hn::Set(kSums, 127));
    const Sums factor = hn::NearestInt(all(127 * 32767) / hn::ConvertTo(kFloats, most));
    store(all(32767) / hn::ConvertTo(kFloats, factor), scales + i * kLanes);
    hn::StoreU(factor | hn::ShiftLeft<16>(factor), kSums, factors + i * kLanes);
  }
}

/// The points are exact in 16 bits. Most are differences of neighbours, and fit 8 bits without loss.
void byte_points(const lowp::WinogradInput& input) {
  constexpr int kSumPoint = lowp::window_of(2) + 1;  // the only one in which the zero point does not cancel
  const Stride channels = Stride{input.blocks} * kLanes;
  const Shorts zero_points = hn::Set(kShorts, static_cast<std::int16_t>(4 * input.zero_point));
  ShortVectors<kBytePoints> largest;
  NG_UNROLL for (Shorts& one : largest) one = hn::Zero(kShorts);
  std::int16_t* spare = input.spare;
  for (Stride at = 0; at < channels; at += 2 * kLanes) {
    ShortVectors<kBytePoints> window;
    NG_UNROLL for (int i = 0; i < kBytePoints; ++i) {
      window[i] =
          hn::PromoteTo(kShorts, hn::LoadU(kShortBytes, reinterpret_cast<const std::uint8_t*>(input.pixels[i] + at)));
    }
    to_points<2>(window);
    window[kSumPoint] -= zero_points;
    NG_UNROLL for (int i = 0; i < kBytePoints; ++i, spare += 2 * kLanes) {
      largest[i] = hn::Max(largest[i], hn::Abs(window[i]));
      hn::StoreU(window[i], kShorts, spare);
    }
  }

  HWY_ALIGN std::int32_t factors[kBytePoints];  // NOLINT(modernize-avoid-c-arrays): as Vectors
  fit_to_bytes(largest, input.scales, factors);
  const Stride point_stride = input.point_stride;
  spare = input.spare;
  for (Stride at = 0; at < channels; at += 2 * kLanes) {
    auto* to = reinterpret_cast<std::uint8_t*>(input.points + at);
    NG_UNROLL for (int i = 0; i < kBytePoints; ++i, spare += 2 * kLanes, to += point_stride) {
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
  if constexpr (kMayHaveBfloat) {
    using Halves = Stored<kMayHaveBfloat ? ElementType::bfloat16 : ElementType::float32>;
    input.tile == 2 ? bfloat_points<Halves, 2>(input) : bfloat_points<Halves, 3>(input);
  }
}

#else

constexpr std::nullptr_t winograd_input = nullptr;  // NOLINT(readability-identifier-naming): as the function

#endif

template <bool kIntegers, int kTile>
void from_points(const lowp::WinogradOutput output) {
  constexpr int kWindow = lowp::window_of(kTile);
  constexpr int kPoints = lowp::points_of(kTile);
  const Stride row = Stride{output.vectors} * kLanes;
  for (Stride filter = 0; filter < row; filter += kLanes) {
    Vectors<kPoints> weight_scales;
    NG_UNROLL for (int i = 0; i < kPoints; ++i) weight_scales[i] =
        kIntegers ? load(output.weight_scales + i * row + filter) : all(1);
    for (int tile = 0; tile < output.tiles; ++tile) {
      const float* sums = output.sums + tile * row + filter;
      Vectors<kTile * kWindow> columns;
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
        line_from_points<kTile>(m, columns + i, kWindow);
      }
      NG_UNROLL for (int j = 0; j < kTile; ++j) {
        Vectors<kTile> y;
        line_from_points<kTile>(columns + j * kWindow, y, 1);
        NG_UNROLL for (int i = 0; i < kTile; ++i)
            store(y[i], output.rows + i * output.row_stride + (kTile * tile + j) * row + filter);
      }
    }
  }
}

void winograd_output(const lowp::WinogradOutput& output) {
  if (output.input_scales != nullptr) return from_points<true, 2>(output);
  if constexpr (kMayHaveBfloat) output.tile == 2 ? from_points<false, 2>(output) : from_points<false, 3>(output);
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
