// The transforms of Winograd's algorithm, for one instruction set. Only microkernels.cc includes this.
//
// A tile is transformed down its columns and then along its rows. Points come in pairs, p and -p, which share most of
// their work.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

using winograd::kAtInfinity;
using winograd::kLongestWindow;
using winograd::Polynomial;

/// factor·a + b for a constant factor. Some processors add beside their multiplications.
HWY_INLINE Vector add_times(double factor, Vector a, Vector b) {
  if (factor == 0) return b;
  return factor == 1 ? b + a : factor == -1 ? b - a : mul_add(static_cast<float>(factor), a, b);
}

/// Σ polynomial[k]·values[k], where polynomial[kDegree] is 1.
template <int kDegree>
HWY_INLINE Vector substitute(const Polynomial& polynomial, const Vector* values) {
  Vector sum = values[kDegree];
  NG_UNROLL for (int k = 0; k < kDegree; ++k) sum = add_times(polynomial[k], values[k], sum);
  return sum;
}

/// From kPoints values to their points from kFirst on.
template <int kPoints, int kFirst = 0>
HWY_INLINE void to_points(const Vector* values, Vector* points) {
  if constexpr (kFirst < kPoints) {
    constexpr int kLast = kFirst > kAtInfinity && kFirst + 1 < kPoints ? kFirst + 1 : kFirst;
    constexpr Polynomial kShared = winograd::vanishing_but_at(kPoints, kFirst, kLast);
    if constexpr (kLast == kFirst) {
      constexpr int kDegree = kFirst == kAtInfinity ? kPoints - 1 : kPoints - 2;
      points[kFirst] = substitute<kDegree>(kShared, values);
    } else {
      const Vector low = substitute<kPoints - 3>(kShared, values);
      const Vector high = substitute<kPoints - 3>(kShared, values + 1);
      points[kFirst] = add_times(winograd::finite_point(kFirst), low, high);
      points[kLast] = add_times(winograd::finite_point(kLast), low, high);
    }
    to_points<kPoints, kLast + 1>(values, points);
  }
}

/// Adds to the outputs what the sums at the points from kFirst on make of them.
template <int kPoints, int kOutputs, int kFirst = 0>
HWY_INLINE void from_points(const Vector* sums, Vector* outputs) {
  if constexpr (kFirst == kAtInfinity) {
    outputs[kOutputs - 1] += sums[kFirst];
    from_points<kPoints, kOutputs, kFirst + 1>(sums, outputs);
  } else if constexpr (kFirst < kPoints) {
    constexpr bool kIsPair = kFirst > kAtInfinity && kFirst + 1 < kPoints;
    constexpr Polynomial kFactors = winograd::output_factors(kPoints, kFirst);
    Vectors<2> by_parity{sums[kFirst], sums[kFirst]};
    if constexpr (kIsPair) {
      constexpr auto kRatio = static_cast<float>(winograd::output_factors(kPoints, kFirst + 1)[0] / kFactors[0]);
      by_parity[0] = add_times(kRatio, sums[kFirst + 1], sums[kFirst]);
      by_parity[1] = add_times(-kRatio, sums[kFirst + 1], sums[kFirst]);
    }
    NG_UNROLL for (int k = 0; k < kOutputs; ++k) outputs[k] = add_times(kFactors[k], by_parity[k % 2], outputs[k]);
    from_points<kPoints, kOutputs, kFirst + (kIsPair ? 2 : 1)>(sums, outputs);
  }
}

/// Where a point of the transform lies among a window's. At stride 2 their order is 0, infinity, an odd input, a node,
/// an odd input, and so on.
template <int kStride>
constexpr int evaluated_place(int index) {
  return kStride == 1 || index < 2 ? index : 2 * index - 1;
}
constexpr int odd_place(int index) {
  return 2 * index + 2;
}

/// The vectors of several rows or columns of a tile.
template <class Float>
struct Lines {
  Float* first;
  Stride along;   ///< Within a line.
  Stride across;  ///< To the next line.
};

using WindowLines = std::array<const float*, kLongestWindow>;

/// The windows lie side by side, and `from` has the first one's vectors.
template <int kStride, int kTile>
void transform_windows(const WindowLines& from, Lines<float> to, int count) {
  constexpr int kPoints = kStride == 1 ? kTile + 2 : kTile + 1;
  const WindowLines window = from;
  for (Stride at = 0; at < count * kLanes; at += kLanes, to.first += to.across) {
    Vectors<kPoints> values;
    Vectors<kPoints> points;
    NG_UNROLL for (int i = 0; i < kPoints; ++i) values[i] = load(window[i * kStride] + at);
    to_points<kPoints>(values, points);
    NG_UNROLL for (int i = 0; i < kPoints; ++i) store(points[i], to.first + evaluated_place<kStride>(i) * to.along);
    NG_UNROLL for (int i = 0; kStride == 2 && i < kTile; ++i)
        store(load(window[2 * i + 1] + at), to.first + odd_place(i) * to.along);
  }
}

/// The outputs start from `bias`, and pass a rectifier.
template <int kStride, int kTile>
void transform_sums(Lines<const float> from, Lines<float> to, int count, const float* bias, float slope) {
  constexpr int kPoints = kStride == 1 ? kTile + 2 : kTile + 1;
  const Vector start = load(bias);
  for (; count > 0; --count, from.first += from.across, to.first += to.across) {
    Vectors<kPoints> sums;
    Vectors<kTile> outputs;
    NG_UNROLL for (int i = 0; i < kPoints; ++i) sums[i] = load(from.first + evaluated_place<kStride>(i) * from.along);
    NG_UNROLL for (int i = 0; i < kTile; ++i) outputs[i] =
        kStride == 1 ? start : start + load(from.first + odd_place(i) * from.along);
    from_points<kPoints, kTile>(sums, outputs);
    if (slope != 1) {
      NG_UNROLL for (Vector& output : outputs) output = rectify(output, all(slope));
    }
    NG_UNROLL for (int i = 0; i < kTile; ++i) store(outputs[i], to.first + i * to.along);
  }
}

struct Transforms {
  decltype(&transform_windows<1, 1>) windows;
  decltype(&transform_sums<1, 1>) sums;
};

template <int kStride, int... kIndices>
const Transforms& transforms_of(int tile, std::integer_sequence<int, kIndices...> /*indices*/) {
  static constexpr std::array kByTile{
      Transforms{transform_windows<kStride, kIndices + 1>, transform_sums<kStride, kIndices + 1>}...};
  return kByTile[tile - 1];
}

const Transforms& transforms_of(int tile, int stride) {
  return stride == 1 ? transforms_of<1>(tile, std::make_integer_sequence<int, winograd::largest_tile(1)>{})
                     : transforms_of<2>(tile, std::make_integer_sequence<int, winograd::largest_tile(2)>{});
}

constexpr Stride kTileLine = kLongestWindow * kLanes;
HWY_ALIGN constexpr std::array<float, kTileLine> kZeroLine{};

void winograd_input(Plane<const float> input, int padding, const WinogradPoints& points) {
  HWY_ALIGN std::array<float, kLongestWindow * kTileLine> columns;
  WindowLines lines{};
  const Size stride = points.stride;
  for (const WinogradTile& tile : points.tiles) {
    const int top = tile.y * stride.height - padding;
    const int left = tile.x * stride.width - padding;
    const int height = winograd::window_of(tile.size.height, stride.height);
    const int width = winograd::window_of(tile.size.width, stride.width);
    const int begin = std::clamp(left, 0, input.width);
    const int end = std::clamp(left + width, 0, input.width);
    for (int i = 0, y = top; i < height; ++i, ++y) {
      lines[i] =
          y >= 0 && y < input.height ? input.data + (Stride{y} * input.width + begin) * kLanes : kZeroLine.data();
    }
    transforms_of(tile.size.height, stride.height).windows(lines, {columns.data(), kLanes, kTileLine}, end - begin);
    for (int i = 0, x = left; i < width; ++i, ++x) {
      lines[i] = x >= begin && x < end ? &columns[(x - begin) * kTileLine] : kZeroLine.data();
    }
    transforms_of(tile.size.width, stride.width)
        .windows(lines, {points.data + tile.slot * kLanes, points.column, points.row}, height);
  }
}

HWY_INLINE void store_pooled_tile(const float* values, const WinogradTile& tile, Plane<float> output) {
  for (int i = 0; i < tile.size.height; i += 2) {
    float* to = output.data + (Stride{tile.y + i} / 2 * (output.width / 2) + tile.x / 2) * kLanes;
    for (int j = 0; j < tile.size.width; j += 2, to += kLanes) {
      const float* top = values + (i * tile.size.width + j) * kLanes;
      const float* bottom = top + tile.size.width * kLanes;
      store(hn::Max(hn::Max(load(top), load(top + kLanes)), hn::Max(load(bottom), load(bottom + kLanes))), to);
    }
  }
}

void winograd_output(const WinogradPoints& sums, const float* bias, const Finish& finish, Plane<float> output) {
  const ops::Epilogue& epilogue = finish.epilogue;
  const Rectifier rectifier(epilogue.activation);
  const Stride output_row = Stride{output.width} * kLanes;
  HWY_ALIGN std::array<float, winograd::largest_tile(1) * kTileLine> rows;
  HWY_ALIGN std::array<float, winograd::largest_tile(1) * kTileLine> unpooled;
  for (const WinogradTile& tile : sums.tiles) {
    const auto [width, height] = tile.size;
    transforms_of(height, sums.stride.height)
        .sums({sums.data + tile.slot * kLanes, sums.row, sums.column}, {rows.data(), kTileLine, kLanes},
              winograd::window_of(width, sums.stride.width), kZeroLine.data(), 1);
    const Stride corner = tile.y * output_row + tile.x * kLanes;
    for (int i = 0; i < height && !epilogue.pool; ++i) {
      const Stride next = corner + i * output_row + width * kLanes;
      claim<winograd::largest_tile(1)>(output.data + next);
      if (epilogue.residual) fetch<winograd::largest_tile(1)>(finish.residual + next);
    }
    const Lines<float> to = epilogue.pool ? Lines<float>{unpooled.data(), kLanes, width * kLanes}
                                          : Lines<float>{output.data + corner, kLanes, output_row};
    transforms_of(width, sums.stride.width).sums({rows.data(), kLanes, kTileLine}, to, height, bias, rectifier.slope);
    if (epilogue.pool) {
      if (!rectifier.is_all) activate(epilogue.activation, to.first, to.first, width * height);
      store_pooled_tile(to.first, tile, output);
    } else if (!rectifier.is_all || epilogue.residual) {
      for (Stride at = corner; at < corner + height * output_row; at += output_row)
        finish_in_place(epilogue, output.data + at, epilogue.residual ? finish.residual + at : nullptr, width);
    }
  }
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
