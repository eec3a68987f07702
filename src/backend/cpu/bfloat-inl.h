// The two bf16 instructions of AVX-512, which Highway 1.0 lacks, and their uses. Only microkernels.cc includes this.
//
// Here a lane holds a pair of bf16 numbers, and is moved about as if it were a float. The instructions are written as
// assembly, since intrinsics cannot be inlined into code that is compiled for all of AVX-512's processors.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

constexpr bool kMayHavePairs = true;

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

void pair_up(const float* first, const float* second, float* to, int count) {
  for (Stride i = 0; i < Stride{count} * kLanes; i += kLanes) {
    store(to_pairs(load(first + i), second != nullptr ? load(second + i) : all(0)), to + i);
  }
}

/// Four values, `stride` apart, to the points 0, 1, -1 and infinity.
HWY_INLINE void to_small_points(Vector* d, int stride) {
  const Vector second = d[stride];
  const Vector third = d[2 * stride];
  d[0] -= third;
  d[stride] = second + third;
  d[2 * stride] = third - second;
  d[3 * stride] -= second;
}

HWY_INLINE void small_window_points(Plane<const float> input, int top, int left, Vectors<kSmallWinogradPoints>& d) {
  constexpr int kSide = kSmallWinogradWindow;
  const auto at = [&](int i) { return (Stride{top + i / kSide} * input.width + left + i % kSide) * kLanes; };
  if (top >= 0 && left >= 0 && top + kSide <= input.height && left + kSide <= input.width) {
    NG_UNROLL for (int i = 0; i < kSmallWinogradPoints; ++i) d[i] = load(input.data + at(i));
  } else {
    NG_UNROLL for (int i = 0; i < kSmallWinogradPoints; ++i) {
      const int y = top + i / kSide;
      const int x = left + i % kSide;
      d[i] = y >= 0 && y < input.height && x >= 0 && x < input.width ? load(input.data + at(i)) : all(0);
    }
  }
  NG_UNROLL for (int j = 0; j < kSide; ++j) to_small_points(d + j, kSide);
  NG_UNROLL for (int i = 0; i < kSide; ++i) to_small_points(d + i * kSide, 1);
}

void small_winograd_input(Plane<const float> input, Stride next_block, int padding, const WinogradTile* tiles,
                          int count, float* points, Stride point_stride) {
  for (const WinogradTile* tile = tiles; tile < tiles + count; ++tile) {
    Vectors<kSmallWinogradPoints> first;
    Vectors<kSmallWinogradPoints> second;
    small_window_points(input, tile->y - padding, tile->x - padding, first);
    small_window_points({input.data + next_block, input.height, input.width}, tile->y - padding, tile->x - padding,
                        second);
    float* to = points + tile->offset;
    NG_UNROLL for (int i = 0; i < kSmallWinogradPoints; ++i, to += point_stride)
        store(to_pairs(first[i], second[i]), to);
  }
}

void small_winograd_output(const float* sums, Stride point_stride, const WinogradTile* tiles, int count,
                           const float* bias, const Finish& finish, Plane<float> output) {
  constexpr int kSide = kSmallWinogradWindow;
  const Rectifier rectifier(finish.epilogue.activation);
  const Vector slope = all(rectifier.slope);
  HWY_ALIGN std::array<float, kSmallWinogradTile * kSmallWinogradTile * kLanes> values;
  for (const WinogradTile* tile = tiles; tile < tiles + count; ++tile, sums += kLanes) {
    Vectors<kSmallWinogradTile * kSide> rows;
    NG_UNROLL for (int j = 0; j < kSide; ++j) {
      Vectors<kSide> m;
      NG_UNROLL for (int i = 0; i < kSide; ++i) m[i] = load(sums + (i * kSide + j) * point_stride);
      rows[j] = m[0] + m[1] + m[2];
      rows[kSide + j] = m[1] - m[2] + m[3];
    }
    NG_UNROLL for (int i = 0; i < kSmallWinogradTile; ++i) {
      const Vector* m = rows + i * kSide;
      const Vector common = m[1] + load(bias);
      store(rectify(common + (m[0] + m[2]), slope), &values[2 * i * kLanes]);
      store(rectify(common + (m[3] - m[2]), slope), &values[(2 * i + 1) * kLanes]);
    }
    finish_tile<kSmallWinogradTile>(values.data(), rectifier, *tile, finish, output);
  }
}

const BfloatMicrokernels* bfloat_microkernels() {
  static constexpr BfloatMicrokernels kMicrokernels{gather_pairs, pair_up, small_winograd_input, small_winograd_output};
  return __builtin_cpu_supports("avx512bf16") ? &kMicrokernels : nullptr;
}

#else

constexpr bool kMayHavePairs = false;

/// Never called.
[[maybe_unused]] HWY_INLINE Vector dot_pairs(Vector /*a*/, Vector /*b*/, Vector sum) {
  return sum;
}

const BfloatMicrokernels* bfloat_microkernels() {
  return nullptr;
}

#endif

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
