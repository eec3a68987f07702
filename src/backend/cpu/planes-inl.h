// Passes over one block of channels, for one instruction set. Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

void gather(const Gathered& vectors, float* to, const std::int32_t* offsets, int count) {
  const Gathered from = vectors;
  for (int i = 0; i < count; ++i) store(gathered(from, i), to + offsets[i]);
}

void scale(const float* from, const float* factors, Stride factor_stride, float* to, Stride count) {
  for (Stride i = 0; i < count; ++i)
    store(load(from + i * kLanes) * load(factors + i * factor_stride), to + i * kLanes);
}

void average(const float* from, Stride count, float* to) {
  // Short runs keep the rounding error low, and their sums do not wait for each other.
  constexpr Stride kRun = 32;
  Vector total = all(0);
  for (Stride first = 0; first < count; first += kRun) {
    Vector sum = all(0);
    for (Stride i = first; i < std::min(count, first + kRun); ++i) sum += load(from + i * kLanes);
    total += sum;
  }
  store(total / all(static_cast<float>(count)), to);
}

void upsample_row(const ops::Upsample& op, const float* from, int count, float* to) {
  for (int x = 0; x < count; ++x) {
    const Vector value = all(op.scale) * load(from + x * kLanes);
    for (int i = 0; i < op.stride; ++i, to += kLanes) store(value, to);
  }
}

HWY_INLINE Vector largest(const float* from, Stride stride, int count) {
  Vector result = load(from);
  for (int i = 1; i < count; ++i) result = hn::Max(result, load(from + i * stride));
  return result;
}

void max_pool_row(const ops::Pool& op, Plane<const float> rows, float* scratch, float* to, int count) {
  const Stride row = Stride{rows.width} * kLanes;
  if (op.size == 2 && op.stride.width == 2 && op.padding < 2 && 2 * count == rows.width) {
    const float* top = rows.data;
    const float* bottom = top + (rows.height - 1) * row;
    for (Stride i = 0; i < row; i += 2 * kLanes, to += kLanes) {
      store(hn::Max(largest(top + i, kLanes, 2), largest(bottom + i, kLanes, 2)), to);
    }
    return;
  }
  for (Stride i = 0; i < row; i += kLanes) store(largest(rows.data + i, row, rows.height), scratch + i);
  for (int x = 0; x < count; ++x) {
    const ops::Span columns = ops::pool_span(op, x, op.stride.width, rows.width);
    store(largest(scratch + columns.begin * kLanes, kLanes, columns.end - columns.begin), to + x * kLanes);
  }
}

HWY_INLINE void transpose([[maybe_unused]] Vectors<kLanes>& rows) {
#if HWY_TARGET != HWY_SCALAR
  NG_UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Vectors<kLanes> next;
    NG_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(kFloats, rows[2 * i + 1], rows[2 * i]);
      next[kLanes / 2 + i] = hn::ConcatOdd(kFloats, rows[2 * i + 1], rows[2 * i]);
    }
    NG_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
#endif
}

void head_to_planes(const float* from, const float* rules, int channels, Stride count, float* to, Stride plane) {
  const auto activated = [&](Stride pixel) HWY_ATTR {
    const Vector v = load(from + pixel * kLanes);
    return hn::MulAdd(load(rules), logistic(v), hn::MulAdd(load(rules + kLanes), v, load(rules + 2 * kLanes)));
  };
  Stride first = 0;
  for (; first + kLanes <= count; first += kLanes) {
    Vectors<kLanes> square;
    for (int i = 0; i < kLanes; ++i) square[i] = activated(first + i);
    transpose(square);
    for (int c = 0; c < channels; ++c) store(square[c], to + c * plane + first);
  }
  for (HWY_ALIGN std::array<float, kLanes> pixel; first < count; ++first) {
    store(activated(first), pixel.data());
    for (int c = 0; c < channels; ++c) to[c * plane + first] = pixel[c];
  }
}

void softmax(float* values, int count) {
  float* const end = values + count * kLanes;
  Vector largest = load(values);
  for (const float* one = values; one < end; one += kLanes) largest = hn::Max(largest, load(one));
  Vector sum = all(0);
  for (float* one = values; one < end; one += kLanes) {
    store(exp_of_small(at_least(all(-2 * kExpLimit), load(one) - largest)), one);
    sum += load(one);
  }
  const Vector inverse = all(1) / sum;
  for (float* one = values; one < end; one += kLanes) store(load(one) * inverse, one);
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
