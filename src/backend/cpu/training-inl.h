// The inner loops that only training needs, for one instruction set. Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

void affine(const float* from, const float* factor, const float* shift, float* to, Stride count) {
  const Vector a = load(factor);
  const Vector b = load(shift);
  for (Stride i = 0; i < count * kLanes; i += kLanes) store(hn::MulAdd(load(from + i), a, b), to + i);
}

void spread(const float* from, int count, float* to, int stride) {
  for (Stride i = 0; i < Stride{count} * kLanes; i += kLanes) store(load(from + i), to + i * stride);
}

void add_scaled(const float* from, const float* factor, float* to, Stride count) {
  const Vector a = load(factor);
  for (Stride i = 0; i < count * kLanes; i += kLanes) store(hn::MulAdd(load(from + i), a, load(to + i)), to + i);
}

void moments(const float* a, const float* a_centre, const float* b, const float* b_centre, Stride count, float* out) {
  // Several sums each, so that none waits for the last addition.
  constexpr int kWays = 4;
  Vectors<kWays> sums;
  Vectors<kWays> products;
  NG_UNROLL for (int w = 0; w < kWays; ++w) sums[w] = products[w] = all(0);
  for (Stride i = 0; i < count; i += kWays) {
    NG_UNROLL for (int w = 0; w < kWays; ++w) {
      if (i + w >= count) break;
      const Vector first = load(a + (i + w) * kLanes) - load(a_centre);
      sums[w] += first;
      products[w] = hn::MulAdd(first, load(b + (i + w) * kLanes) - load(b_centre), products[w]);
    }
  }
  store((sums[0] + sums[1]) + (sums[2] + sums[3]), out);
  store((products[0] + products[1]) + (products[2] + products[3]), out + kLanes);
}

HWY_INLINE Vector logistic_slope(Vector v) {
  const Vector smaller = logistic(hn::Neg(hn::Abs(v)));
  return smaller * (all(1) - smaller);
}

HWY_INLINE Vector swish_slope(Vector v) {
  const Vector s = logistic(v);
  return s * hn::MulAdd(v, all(1) - s, all(1));
}

HWY_INLINE Vector mish_slope(Vector v) {
  v = clamp(v, -kExpLimit, kExpLimit / 2);
  const Vector e = exp_of_small(v);
  const Vector rest = all(2) / hn::MulAdd(e, e + all(2), all(2));
  return hn::MulAdd(v * (rest * e), rest * (e + all(1)), all(1) - rest);
}

template <Vector (*kSlope)(Vector)>
void times_slope(const float* values, const float* delta, float* to, Stride count) {
  for (Stride i = 0; i < count * kLanes; i += kLanes) store(load(delta + i) * kSlope(load(values + i)), to + i);
}

void activation_gradient(ops::Activation activation, const float* values, const float* delta, float* to, Stride count) {
  using ops::Activation;
  if (activation == Activation::mish) return times_slope<mish_slope>(values, delta, to, count);
  if (activation == Activation::swish) return times_slope<swish_slope>(values, delta, to, count);
  if (activation == Activation::logistic) return times_slope<logistic_slope>(values, delta, to, count);
  if (const Rectifier rectifier(activation); rectifier.is_all) {
    for (Stride i = 0; i < count * kLanes; i += kLanes) {
      store(load(delta + i) * hn::IfThenElse(load(values + i) > all(0), all(1), all(rectifier.slope)), to + i);
    }
  } else {
    for (Stride i = 0; i < count * kLanes; ++i) to[i] = delta[i] * ops::slope(activation, values[i]);
  }
}

void max_pool_gradient(const ops::Pool& op, Plane<const float> delta, Plane<const float> input, float* to) {
  std::fill_n(to, Stride{input.height} * input.width * kLanes, 0.F);
  for (int y = 0; y < delta.height; ++y) {
    const ops::Span rows = ops::pool_span(op, y, op.stride.height, input.height);
    for (int x = 0; x < delta.width; ++x) {
      const ops::Span columns = ops::pool_span(op, x, op.stride.width, input.width);
      const auto at = [&](int i, int j) { return (Stride{i} * input.width + j) * kLanes; };
      Vector best = load(input.data + at(rows.begin, columns.begin));
      for (int i = rows.begin; i < rows.end; ++i) {
        best = hn::Max(best, largest(input.data + at(i, columns.begin), kLanes, columns.end - columns.begin));
      }
      // Each lane hands its delta to the first maximum, and has nothing left for another.
      Vector left = load(delta.data + (Stride{y} * delta.width + x) * kLanes);
      for (int i = rows.begin; i < rows.end; ++i) {
        for (int j = columns.begin; j < columns.end; ++j) {
          const auto wins = load(input.data + at(i, j)) == best;
          store(load(to + at(i, j)) + hn::IfThenElseZero(wins, left), to + at(i, j));
          left = hn::IfThenZeroElse(wins, left);
        }
      }
    }
  }
}

template <int kChannels, int kVectors>
void weight_gradient_tile(const WeightGradient& job) {
  const WeightGradient c = job;
  Vectors<kChannels * kVectors> sums;
  NG_UNROLL for (int i = 0; i < kChannels * kVectors; ++i) sums[i] = load(c.sums + i * kLanes);
  for (int y = 0; y < c.rows; ++y) {
    const float* delta = c.delta + y * c.delta_row;
    const float* input = c.input + y * c.input_row;
    for (int x = 0; x < c.columns; ++x, delta += kLanes, input += c.input_pixel) {
      Vectors<kVectors> deltas;
      NG_UNROLL for (int v = 0; v < kVectors; ++v) deltas[v] = load(delta + v * c.delta_block);
      NG_UNROLL for (int k = 0; k < kChannels; ++k) {
        const Vector value = all(input[k]);
        NG_UNROLL for (int v = 0; v < kVectors; ++v) sums[k * kVectors + v] =
            hn::MulAdd(value, deltas[v], sums[k * kVectors + v]);
      }
    }
  }
  NG_UNROLL for (int i = 0; i < kChannels * kVectors; ++i) store(sums[i], c.sums + i * kLanes);
}

template <int... kIndices>
constexpr auto weight_gradient_tiles(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array{weight_gradient_tile<kIndices % WeightGradient::kMostChannels + 1,
                                         kIndices / WeightGradient::kMostChannels + 1>...};
}

void weight_gradient(const WeightGradient& job) {
  static constexpr auto kTiles = weight_gradient_tiles(
      std::make_integer_sequence<int, WeightGradient::kMostChannels * WeightGradient::kMostVectors>());
  kTiles[(job.vectors - 1) * WeightGradient::kMostChannels + job.channels - 1](job);
}

void depthwise_weight_gradient(const WeightGradient& job) {
  constexpr int kWays = 4;
  Vectors<kWays> sums;
  NG_UNROLL for (Vector& sum : sums) sum = all(0);
  const Stride pixel = job.input_pixel;
  for (int y = 0; y < job.rows; ++y) {
    const float* delta = job.delta + y * job.delta_row;
    const float* input = job.input + y * job.input_row;
    int x = 0;
    for (; x + kWays <= job.columns; x += kWays) {
      NG_UNROLL for (int w = 0; w < kWays; ++w) sums[w] =
          hn::MulAdd(load(delta + (x + w) * kLanes), load(input + (x + w) * pixel), sums[w]);
    }
    for (; x < job.columns; ++x) sums[0] = hn::MulAdd(load(delta + x * kLanes), load(input + x * pixel), sums[0]);
  }
  store(load(job.sums) + ((sums[0] + sums[1]) + (sums[2] + sums[3])), job.sums);
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
