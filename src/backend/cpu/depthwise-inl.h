// A row of a depthwise convolution, for one instruction set. Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

/// Enough independent sums to hide the latency of two multiply-add units.
constexpr int kDepthwisePixels = 10;

/// kStride is the horizontal stride, or 0 for any: as a constant it makes every load's offset one.
template <int kPixels, int kStride>
HWY_INLINE void depthwise_pixels(const ops::Convolution& op, const DepthwiseRow& row, int x, float slope) {
  const Stride pixel = (kStride > 0 ? kStride : op.stride.width) * Stride{kLanes};
  const float* weights = row.weights;
  Vectors<kPixels> sums;
  NG_UNROLL for (Vector& sum : sums) sum = load(weights);
  for (int i = 0; i < op.size.height; ++i) {
    const float* input = row.input + i * op.dilation * row.input_row + x * pixel;
    for (int j = 0; j < op.size.width; ++j, input += op.dilation * kLanes) {
      weights += kLanes;
      const Vector weight = load(weights);
      NG_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] = hn::MulAdd(weight, load(input + p * pixel), sums[p]);
    }
  }
  NG_UNROLL for (int p = 0; p < kPixels; ++p) store(rectify(sums[p], all(slope)), row.output + (x + p) * kLanes);
}

/// Covers the row with runs of kPixels, the last of which overlaps the one before it.
template <int kPixels, int kStride>
void depthwise_runs(const ops::Convolution& op, const DepthwiseRow& row, float slope) {
  int x = 0;
  for (; x + kPixels <= row.pixels; x += kPixels) depthwise_pixels<kPixels, kStride>(op, row, x, slope);
  if constexpr (kPixels > 1) {
    const int rest = row.pixels - x;
    if (rest == 0) return;
    if (x > 0 && rest > kPixels / 2) return depthwise_pixels<kPixels, kStride>(op, row, row.pixels - kPixels, slope);
    const Stride skipped = Stride{x} * kLanes;
    depthwise_runs<kPixels / 2, kStride>(
        op, {row.input + skipped * op.stride.width, row.input_row, row.weights, row.output + skipped, rest}, slope);
  }
}

void depthwise(const ops::Convolution& op, const DepthwiseRow& row, const Finish& finish) {
  const float slope = Rectifier(op.epilogue.activation).slope;
  if (op.stride.width == 1) {
    depthwise_runs<kDepthwisePixels, 1>(op, row, slope);
  } else if (op.stride.width == 2) {
    depthwise_runs<kDepthwisePixels, 2>(op, row, slope);
  } else {
    depthwise_runs<kDepthwisePixels / 2, 0>(op, row, slope);
  }
  finish_in_place(finish.epilogue, row.output, finish.residual, row.pixels);
}

/// Loads each column of the input once, and adds it to the sums of all the windows that it is in.
void depthwise_3x3(int stride, const Depthwise3x3Row& row, const Finish& finish) {
  const Vector slope = all(Rectifier(finish.epilogue.activation).slope);
  const Vector bias = load(row.weights);
  Vectors<9> taps;
  NG_UNROLL for (int i = 0; i < 9; ++i) taps[i] = load(row.weights + (1 + i) * kLanes);
  const float* const top = row.rows[0];
  const float* const middle = row.rows[1];
  const float* const bottom = row.rows[2];
  const Stride end = Stride{row.width} * kLanes;
  float* output = row.output;
  Vectors<3> column;
  const auto read = [&](Stride at) HWY_ATTR {
    column[0] = load(top + at);
    column[1] = load(middle + at);
    column[2] = load(bottom + at);
  };
  const auto add_as = [&](int j, Vector sum) HWY_ATTR {
    return hn::MulAdd(taps[6 + j], column[2], hn::MulAdd(taps[3 + j], column[1], hn::MulAdd(taps[j], column[0], sum)));
  };
  const auto put = [&](Vector sum) HWY_ATTR { store(rectify(sum, slope), std::exchange(output, output + kLanes)); };

  read(0);
  Vector two_columns = add_as(1, bias);
  if (stride == 1) {
    Vector one_column = add_as(0, bias);
    for (Stride at = kLanes; at < end; at += kLanes) {
      read(at);
      put(add_as(2, two_columns));
      two_columns = add_as(1, one_column);
      one_column = add_as(0, bias);
    }
    put(two_columns);
  } else {
    Stride at = kLanes;
    for (; at + kLanes < end; at += 2 * kLanes) {
      read(at);
      put(add_as(2, two_columns));
      const Vector one_column = add_as(0, bias);
      read(at + kLanes);
      two_columns = add_as(1, one_column);
    }
    if (at < end) {
      read(at);
      two_columns = add_as(2, two_columns);
    }
    put(two_columns);
  }
  finish_in_place(finish.epilogue, row.output, finish.residual, (output - row.output) / kLanes);
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
