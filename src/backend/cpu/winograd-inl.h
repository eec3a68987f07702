// The transforms of Winograd's F(4x4, 3x3), for one instruction set. Only microkernels.cc includes this.
//
// Along each axis, the kernel is a polynomial that is evaluated at 0, ±a, ±b and infinity. The input gets the
// numerators of the Lagrange basis for those points, and the output transform divides by their denominators.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

// The textbook's 1 and 2 lose several times as much to rounding. These are still exact in binary.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kA2 = kA * kA;
constexpr float kB2 = kB * kB;

constexpr int kWindow = kWinogradWindow;
constexpr int kTile = kWinogradTile;

/// Six values, `from_stride` apart, to six points.
HWY_INLINE void transform_input(const float* from, Stride from_stride, float* to, Stride to_stride) {
  Vectors<kWindow> d;
  NG_UNROLL for (int i = 0; i < kWindow; ++i) d[i] = load(from + i * from_stride);
  const Vector even_a = mul_add(-kB2, d[2], d[4]);
  const Vector odd_a = mul_add(-kB2, d[1], d[3]);
  const Vector even_b = mul_add(-kA2, d[2], d[4]);
  const Vector odd_b = mul_add(-kA2, d[1], d[3]);
  store(mul_add(-kA2, mul_add(-kB2, d[0], d[2]), even_a), to);
  store(mul_add(kA, odd_a, even_a), to + to_stride);
  store(hn::NegMulAdd(all(kA), odd_a, even_a), to + 2 * to_stride);
  store(mul_add(kB, odd_b, even_b), to + 3 * to_stride);
  store(hn::NegMulAdd(all(kB), odd_b, even_b), to + 4 * to_stride);
  store(mul_add(-kA2, odd_a, mul_add(-kB2, d[3], d[5])), to + 5 * to_stride);
}

void winograd_input(Plane<const float> input, int padding, const WinogradTile* tiles, int count, float* points,
                    Stride point_stride) {
  HWY_ALIGN std::array<float, kWinogradPoints * kLanes> padded;
  HWY_ALIGN std::array<float, kWinogradPoints * kLanes> half_done;
  for (const WinogradTile* tile = tiles; tile < tiles + count; ++tile) {
    const int top = tile->y - padding;
    const int left = tile->x - padding;
    const float* window = padded.data();
    Stride row = kWindow * kLanes;
    if (top >= 0 && left >= 0 && top + kWindow <= input.height && left + kWindow <= input.width) {
      row = Stride{input.width} * kLanes;
      window = input.data + top * row + left * kLanes;
    } else {
      for (int i = 0, y = top; i < kWindow; ++i, ++y) {
        NG_UNROLL for (int j = 0; j < kWindow; ++j) {
          const bool inside = y >= 0 && y < input.height && left + j >= 0 && left + j < input.width;
          store(inside ? load(input.data + (y * input.width + left + j) * kLanes) : all(0),
                &padded[(i * kWindow + j) * kLanes]);
        }
      }
    }
    for (int j = 0; j < kWindow; ++j)
      transform_input(window + j * kLanes, row, &half_done[j * kLanes], kWindow * kLanes);
    for (int i = 0; i < kWindow; ++i) {
      transform_input(&half_done[i * kWindow * kLanes], kLanes, points + tile->offset + i * kWindow * point_stride,
                      point_stride);
    }
  }
}

/// A kernel's column, three taps `stride` apart, at the point of row kRow.
template <int kRow>
HWY_INLINE Vector column_at_point(const float* taps, Stride stride) {
  if constexpr (kRow == 0) return load(taps);
  if constexpr (kRow == kWindow - 1) return load(taps + 2 * stride);
  constexpr float kPoint = (kRow < 3 ? kA : kB) * (kRow % 2 == 1 ? 1 : -1);
  return mul_add(kPoint, mul_add(kPoint, load(taps + 2 * stride), load(taps + stride)), load(taps));
}

template <int kRow>
void transform_weights(const float* kernels, int channels, int vectors, float* points, Stride point_stride) {
  const Stride tap = vectors * kLanes;
  for (int c = 0; c < channels; ++c, kernels += 8 * tap) {
    for (int v = 0; v < vectors; ++v, kernels += kLanes, points += kLanes) {
      const Vector g0 = column_at_point<kRow>(kernels, 3 * tap);
      const Vector g1 = column_at_point<kRow>(kernels + tap, 3 * tap);
      const Vector g2 = column_at_point<kRow>(kernels + 2 * tap, 3 * tap);
      const Vector even_a = mul_add(kA2, g2, g0);
      const Vector even_b = mul_add(kB2, g2, g0);
      store(g0, points);
      store(mul_add(kA, g1, even_a), points + point_stride);
      store(hn::NegMulAdd(all(kA), g1, even_a), points + 2 * point_stride);
      store(mul_add(kB, g1, even_b), points + 3 * point_stride);
      store(hn::NegMulAdd(all(kB), g1, even_b), points + 4 * point_stride);
      store(g2, points + 5 * point_stride);
    }
  }
}

void winograd_weights(int row, const float* kernels, int channels, int vectors, float* points, Stride point_stride) {
  static constexpr std::array kRows{transform_weights<0>, transform_weights<1>, transform_weights<2>,
                                    transform_weights<3>, transform_weights<4>, transform_weights<5>};
  kRows[row](kernels, channels, vectors, points, point_stride);
}

/// Six points, `stride` apart, to four outputs.
HWY_INLINE void transform_output(const float* from, Stride stride, Vector start, Vectors<kTile>& y) {
  constexpr float kAtZero = 1 / (kA2 * kB2);
  constexpr float kAtA = 1 / (2 * kA2 * (kA2 - kB2));
  constexpr float kAtB = 1 / (2 * kB2 * (kB2 - kA2));
  Vectors<kWindow> m;
  NG_UNROLL for (int i = 0; i < kWindow; ++i) m[i] = load(from + i * stride);
  const Vector sum_a = m[1] + m[2];
  const Vector gap_a = m[1] - m[2];
  const Vector sum_b = m[3] + m[4];
  const Vector gap_b = m[3] - m[4];
  y[0] = mul_add(kAtA, sum_a, mul_add(kAtB, sum_b, mul_add(kAtZero, m[0], start)));
  y[1] = mul_add(kAtA * kA, gap_a, mul_add(kAtB * kB, gap_b, start));
  y[2] = mul_add(kAtA * kA2, sum_a, mul_add(kAtB * kB2, sum_b, start));
  y[3] = mul_add(kAtA * kA2 * kA, gap_a, mul_add(kAtB * kB2 * kB, gap_b, m[5] + start));
}

template <int kSide>
HWY_INLINE void store_pooled_tile(const float* values, const WinogradTile& tile, Plane<float> output) {
  for (int i = 0; i < kSide && tile.y + i < output.height; i += 2) {
    for (int j = 0; j < kSide && tile.x + j < output.width; j += 2) {
      const float* top = values + (i * kSide + j) * kLanes;
      const float* bottom = top + kSide * kLanes;
      store(hn::Max(hn::Max(load(top), load(top + kLanes)), hn::Max(load(bottom), load(bottom + kLanes))),
            output.data + ((tile.y + i) / 2 * (output.width / 2) + (tile.x + j) / 2) * kLanes);
    }
  }
}

template <int kSide>
HWY_INLINE void store_tile(const float* values, const WinogradTile& tile, const Finish& finish, Plane<float> output) {
  const int columns = std::min(kSide, output.width - tile.x);
  for (int i = 0; i < kSide && tile.y + i < output.height; ++i, values += kSide * kLanes) {
    const Stride at = (Stride{tile.y + i} * output.width + tile.x) * kLanes;
    NG_UNROLL for (int j = 0; j < kSide; ++j) {
      if (j >= columns) break;
      const Vector value = load(values + j * kLanes);
      store(finish.epilogue.residual ? value + load(finish.residual + at + j * kLanes) : value,
            output.data + at + j * kLanes);
    }
    if (finish.epilogue.after_residual != ops::Activation::linear) {
      activate(finish.epilogue.after_residual, output.data + at, output.data + at, columns);
    }
  }
}

/// The part of an epilogue that the Rectifier leaves, for a tile's values on their way to the output.
template <int kSide>
HWY_INLINE void finish_tile(float* values, const Rectifier& rectifier, const WinogradTile& tile, const Finish& finish,
                            Plane<float> output) {
  if (!rectifier.is_all) activate(finish.epilogue.activation, values, values, kSide * kSide);
  if (finish.epilogue.pool) {
    store_pooled_tile<kSide>(values, tile, output);
  } else {
    store_tile<kSide>(values, tile, finish, output);
  }
}

void winograd_output(const float* sums, Stride point_stride, const WinogradTile* tiles, int count, const float* bias,
                     const Finish& finish, Plane<float> output) {
  const Rectifier rectifier(finish.epilogue.activation);
  HWY_ALIGN std::array<float, kTile * kWindow * kLanes> half_done;
  HWY_ALIGN std::array<float, kTile * kTile * kLanes> values;
  for (const WinogradTile* tile = tiles; tile < tiles + count; ++tile, sums += kLanes) {
    Vectors<kTile> y;
    for (int j = 0; j < kWindow; ++j) {
      transform_output(sums + j * point_stride, kWindow * point_stride, all(0), y);
      NG_UNROLL for (int i = 0; i < kTile; ++i) store(y[i], &half_done[(i * kWindow + j) * kLanes]);
    }
    for (int i = 0; i < kTile; ++i) {
      transform_output(&half_done[i * kWindow * kLanes], kLanes, load(bias), y);
      NG_UNROLL for (int j = 0; j < kTile; ++j)
          store(rectify(y[j], all(rectifier.slope)), &values[(i * kTile + j) * kLanes]);
    }
    finish_tile<kTile>(values.data(), rectifier, *tile, finish, output);
  }
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
