#ifdef __cplusplus
#pragma once

#include "ops/operands.h"
#include "ops/training.h"

// One item of each operation that writes parameters. The long sums are in double precision, which OpenCL devices
// may lack, so kernels/reductions.cl has its own.
namespace nightglass::ops {

template <class Reader>
struct BatchOperands {
  Reader input;  ///< Their `image` is changed at will.
  Reader other;
  int batch = 1;
  float* parameters[kMostParameters] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host

  /// Σ term(y, x) over all images and all pixels of the first input.
  template <class Term>
  NG_PORTABLE double sum_over_pixels(const Term& term) {
    double sum = 0;
    for (int image = 0; image < batch; ++image) {
      input.image = other.image = image;
      for (int y = 0; y < input.shape().height; ++y) {
        for (int x = 0; x < input.shape().width; ++x) sum += term(y, x);
      }
    }
    return sum;
  }

  NG_PORTABLE double values_in_channel() const { return static_cast<double>(batch * pixels(input.shape())); }
};

/// The end of BatchStatistics, from the sum of the squared distances to the mean over `count` values.
NG_PORTABLE void store_statistics(float* const* parameters, int c, double mean, double squares, double count) {
  constexpr float kRate = BatchStatistics::kRollingRate;
  parameters[0][c] = static_cast<float>(mean);
  parameters[1][c] = static_cast<float>(squares / count);
  parameters[2][c] += kRate * (parameters[0][c] - parameters[2][c]);
  parameters[3][c] += kRate * (static_cast<float>(squares / greater(count - 1, 1.0)) - parameters[3][c]);
}

template <class Reader>
NG_PORTABLE void reduce(const BatchStatistics& /*op*/, BatchOperands<Reader>& in, int c) {
  const double mean = in.sum_over_pixels([&](int y, int x) { return in.input(c, y, x); }) / in.values_in_channel();
  const double squares = in.sum_over_pixels([&](int y, int x) {
    const double distance = in.input(c, y, x) - mean;
    return distance * distance;
  });
  store_statistics(in.parameters, c, mean, squares, in.values_in_channel());
}

/// The end of BatchNormSums, from the sums of the delta and of its product with the normalised input.
NG_PORTABLE void store_sums(const BatchNormSums& op, float* const* parameters, int c, double deltas, double products,
                            double count) {
  parameters[4][c] = static_cast<float>(deltas / count);
  parameters[4][op.count + c] = static_cast<float>(products / count);
  parameters[5][c] += static_cast<float>(products);
  parameters[6][c] += static_cast<float>(deltas);
}

template <class Reader>
NG_PORTABLE void reduce(const BatchNormSums& op, BatchOperands<Reader>& in, int c) {
  const ChannelNorm norm = channel_norm(in, c);
  double products = 0;
  const double deltas = in.sum_over_pixels([&](int y, int x) {
    const float normalized = standardized(norm, in.other(c, y, x));
    const float delta = in.input(c, y, x) * slope(op.activation, norm.scale * normalized + norm.bias);
    products += delta * normalized;
    return delta;
  });
  store_sums(op, in.parameters, c, deltas, products, in.values_in_channel());
}

template <class Reader>
NG_PORTABLE void reduce(const WeightGradient<Convolution>& gradient, BatchOperands<Reader>& in, int weight) {
  const Convolution& op = gradient.op;
  const int taps = op.size.height * op.size.width;
  const int channels = in.other.shape().channels / op.groups;
  const int filter = weight / (channels * taps);
  const int channel = filter / (op.filters / op.groups) * channels + weight / taps % channels;
  const int down = weight % taps / op.size.width * op.dilation - op.padding;
  const int right = weight % op.size.width * op.dilation - op.padding;
  in.parameters[0][weight] += static_cast<float>(in.sum_over_pixels([&](int y, int x) {
    return in.input(filter, y, x) *
           at_or_zero(in.other, channel, y * op.stride.height + down, x * op.stride.width + right);
  }));
}

template <class Reader>
NG_PORTABLE void reduce(const DeltaSums& op, BatchOperands<Reader>& in, int item) {
  if (op.by_element) {
    float sum = 0;
    for (in.input.image = 0; in.input.image < in.batch; ++in.input.image) sum += at_flat(in.input, item);
    in.parameters[0][item] += sum;
    return;
  }
  in.parameters[0][item] += static_cast<float>(in.sum_over_pixels([&](int y, int x) {
    return in.input(item, y, x) * (op.weighted ? shortcut_source(in.other, in.input.shape(), item, y, x) : 1);
  }));
}
// NOLINTBEGIN(modernize-*): what follows is also C
#endif

NG_ITEM_GRADIENT(local_weight, LocalConvolution) {
  const int taps = op.size * op.size;
  const int channels = shape_of(in.other).channels;
  const int row = i / (channels * taps);
  const int y = row / op.filters / op.output.width;
  const int x = row / op.filters % op.output.width;
  float sum = 0;
  for (int image = 0; image < in.batch; ++image) {
    in.input.image = in.other.image = image;
    sum += at(in.input, row % op.filters, y, x) * at_or_zero(in.other, i / taps % channels,
                                                             y * op.stride - op.padding + i % taps / op.size,
                                                             x * op.stride - op.padding + i % op.size);
  }
  in.parameters[0][i] += sum;
}

NG_ITEM(phase_kernels, PhaseKernels) {
  const int window = ceil_div(op.size, op.stride);
  const int filter = i / (window * window) % op.filters;
  const int channel = i / (window * window * op.filters) % op.channels;
  const int phase = i / (window * window * op.filters * op.channels);
  const int row = phase / op.stride + op.stride * (window - 1 - i / window % window);
  const int column = phase % op.stride + op.stride * (window - 1 - i % window);
  const Index source = (((Index)filter * op.channels + channel) * op.size + row) * op.size + column;
  in.parameters[1][i] = row < op.size && column < op.size ? in.parameters[0][source] : 0;
}

/// A column of a shortcut's weights, which are normalised across the operands.
NG_STRUCT(ShortcutColumn) {
  NG_GLOBAL const float* weights;
  float largest, sum;
};

#define NG_LEAST_SHORTCUT_SHARE 0.001F

NG_PORTABLE float shortcut_share(NG_REF(ShortcutFactors) op, ShortcutColumn column, int operand) {
  const float weight = column.weights[(Index)operand * op.columns];
  const bool relu = op.normalization == ShortcutFactors::Normalization::relu;
  return relu ? greater(weight, NG_LEAST_SHORTCUT_SHARE) : expf(weight - column.largest);
}

NG_PORTABLE ShortcutColumn shortcut_column(NG_REF(ShortcutFactors) op, NG_GLOBAL const float* weights) {
  ShortcutColumn column = {weights, weights[0], 1e-4F};
  for (int k = 1; k < op.operands; ++k) column.largest = greater(column.largest, weights[(Index)k * op.columns]);
  for (int k = 0; k < op.operands; ++k) column.sum += shortcut_share(op, column, k);
  return column;
}

NG_PORTABLE float shortcut_factor(NG_REF(ShortcutFactors) op, ShortcutColumn column) {
  if (op.normalization == ShortcutFactors::Normalization::none) return column.weights[(Index)op.operand * op.columns];
  return shortcut_share(op, column, op.operand) / column.sum;
}

/// The derivative of the factor by the weight of operand `k`.
NG_PORTABLE float shortcut_slope(NG_REF(ShortcutFactors) op, ShortcutColumn column, int k) {
  const float own = k == op.operand ? 1 : 0;
  if (op.normalization == ShortcutFactors::Normalization::none) return own;
  const float relu_slope = column.weights[(Index)k * op.columns] > NG_LEAST_SHORTCUT_SHARE ? 1 : 0;
  const bool relu = op.normalization == ShortcutFactors::Normalization::relu;
  return (relu ? relu_slope : shortcut_share(op, column, k)) * (own - shortcut_factor(op, column)) / column.sum;
}

NG_ITEM(shortcut_factors, ShortcutFactors) {
  in.parameters[1][i] = shortcut_factor(op, shortcut_column(op, in.parameters[0] + i % op.columns));
}

NG_ITEM_GRADIENT(shortcut_weights, ShortcutFactors) {
  float delta = 0;
  for (int c = i; c < op.count; c += op.columns) {
    delta += in.parameters[2][c];
    in.parameters[2][c] = 0;
  }
  const ShortcutColumn column = shortcut_column(op, in.parameters[0] + i);
  for (int k = 0; k < op.operands; ++k) in.parameters[1][k * op.columns + i] += delta * shortcut_slope(op, column, k);
}

/// The optimiser: SGD with momentum, or Adam.
NG_ITEM(update, Update) {
  NG_GLOBAL const float* stored = in.parameters[0];
  const UpdateControls now = {stored[0], stored[1], stored[2], stored[3], stored[4], stored[5], stored[6]};
  float value = in.parameters[1][i];
  if (now.iteration >= (float)op.first_iteration) {
    float velocity = in.parameters[3][i];
    const float delta = in.parameters[2][i] - op.decay * now.batch * value;
    const float rate = now.rate * op.rate_scale;
    in.parameters[2][i] = 0;
    if (op.adam) {
      velocity = op.momentum * velocity + (1 - op.momentum) * delta;
      const float squares = op.square_momentum * in.parameters[4][i] + (1 - op.square_momentum) * delta * delta;
      in.parameters[4][i] = squares;
      value += rate * velocity * now.velocity_correction / (sqrtf(squares * now.square_correction) + op.epsilon);
    } else {
      value += rate / now.batch * (velocity + delta);
      velocity = op.momentum * (velocity + delta);
    }
    in.parameters[3][i] = velocity;
    if (op.clip > 0) value = clamped(value, -op.clip, op.clip);
  }
  if (op.averaged) {
    NG_GLOBAL float* average = (op.adam ? in.parameters[5] : in.parameters[4]) + i;
    *average = now.average_keep * *average + (1 - now.average_keep) * value;
    if (now.adopt_average != 0) value = *average;
  }
  in.parameters[1][i] = value;
}

#ifdef __cplusplus
// NOLINTEND(modernize-*)
template <OneOf<WeightGradient<LocalConvolution>, ShortcutWeightsGradient> Op>
NG_PORTABLE void reduce(const Op& gradient, auto& in, int i) {
  reduce_gradient(gradient.op, in, i);
}

}  // namespace nightglass::ops
#endif
