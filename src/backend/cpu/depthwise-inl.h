// A row of a depthwise convolution, for one instruction set. Only routines.cc includes this.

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

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
