#pragma once

#include <cmath>

#include "ops/derivatives.h"
#include "ops/training.h"

// One item of each operation that writes parameters.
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

  /// Σ term() over all images.
  template <class Term>
  NG_PORTABLE float sum_over_images(const Term& term) {
    float sum = 0;
    for (int image = 0; image < batch; ++image) {
      input.image = other.image = image;
      sum += term();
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
  const ChannelNorm norm(in.parameters, c);
  double products = 0;
  const double deltas = in.sum_over_pixels([&](int y, int x) {
    const float normalized = norm.normalize(in.other(c, y, x));
    const float delta = in.input(c, y, x) * slope(op.activation, norm.shift(normalized));
    products += delta * normalized;
    return delta;
  });
  store_sums(op, in.parameters, c, deltas, products, in.values_in_channel());
}

template <class Reader>
NG_PORTABLE void reduce(const KernelGradient<Convolution>& gradient, BatchOperands<Reader>& in, int weight) {
  const Convolution& op = gradient.op;
  const int taps = op.size.height * op.size.width;
  const int channels = in.other.shape().channels / op.groups;
  const int filter = weight / (channels * taps);
  const int channel = filter / (op.filters / op.groups) * channels + weight / taps % channels;
  const int down = weight % taps / op.size.width * op.dilation - op.padding;
  const int right = weight % op.size.width * op.dilation - op.padding;
  in.parameters[0][weight] += static_cast<float>(in.sum_over_pixels([&](int y, int x) {
    return in.input(filter, y, x) *
           read_or_zero(in.other, channel, y * op.stride.height + down, x * op.stride.width + right);
  }));
}

template <class Reader>
NG_PORTABLE void reduce(const KernelGradient<LocalConvolution>& gradient, BatchOperands<Reader>& in, int weight) {
  const LocalConvolution& op = gradient.op;
  const int taps = op.size * op.size;
  const int channels = in.other.shape().channels;
  const int row = weight / (channels * taps);
  const int y = row / op.filters / op.output.width;
  const int x = row / op.filters % op.output.width;
  in.parameters[0][weight] += in.sum_over_images([&] {
    return in.input(row % op.filters, y, x) * read_or_zero(in.other, weight / taps % channels,
                                                           y * op.stride - op.padding + weight % taps / op.size,
                                                           x * op.stride - op.padding + weight % op.size);
  });
}

template <class Reader>
NG_PORTABLE void reduce(const PhaseKernels& op, BatchOperands<Reader>& in, int weight) {
  const int window = op.window();
  const int filter = weight / (window * window) % op.filters;
  const int channel = weight / (window * window * op.filters) % op.channels;
  const int phase = weight / (window * window * op.filters * op.channels);
  const int row = phase / op.stride + op.stride * (window - 1 - weight / window % window);
  const int column = phase % op.stride + op.stride * (window - 1 - weight % window);
  const std::int64_t source = ((std::int64_t{filter} * op.channels + channel) * op.size + row) * op.size + column;
  in.parameters[1][weight] = row < op.size && column < op.size ? in.parameters[0][source] : 0;
}

template <class Reader>
NG_PORTABLE void reduce(const DeltaSums& op, BatchOperands<Reader>& in, int item) {
  if (op.by_element) {
    in.parameters[0][item] += in.sum_over_images([&] { return read_flat(in.input, item); });
    return;
  }
  in.parameters[0][item] += static_cast<float>(in.sum_over_pixels([&](int y, int x) {
    return in.input(item, y, x) * (op.weighted ? shortcut_source(in.other, in.input.shape(), item, y, x) : 1);
  }));
}

/// A column of a shortcut's weights, normalised across the operands.
class ShortcutColumn {
 public:
  NG_PORTABLE ShortcutColumn(const ShortcutFactors& op, const float* weights, int column)
      : op_(op), weights_(weights + column), largest_(weights[column]) {
    for (int i = 1; i < op.operands; ++i) largest_ = greater(largest_, weight(i));
    for (int i = 0; i < op.operands; ++i) sum_ += share(i);
  }

  NG_PORTABLE float factor() const { return is(Kind::none) ? weight(op_.operand) : share(op_.operand) / sum_; }

  /// The derivative of the factor by weight `i`.
  NG_PORTABLE float slope(int i) const {
    const float own = i == op_.operand ? 1 : 0;
    if (is(Kind::none)) return own;
    const float relu_slope = weight(i) > kLeast ? 1 : 0;
    return (is(Kind::relu) ? relu_slope : share(i)) * (own - factor()) / sum_;
  }

 private:
  using Kind = ShortcutFactors::Normalization;
  static constexpr float kLeast = 0.001F;

  NG_PORTABLE bool is(Kind kind) const { return op_.normalization == kind; }
  NG_PORTABLE float weight(int i) const { return weights_[std::int64_t{i} * op_.columns]; }
  NG_PORTABLE float share(int i) const {
    return is(Kind::relu) ? greater(weight(i), float{kLeast}) : expf(weight(i) - largest_);
  }

  const ShortcutFactors& op_;
  const float* weights_;
  float largest_;
  float sum_ = 1e-4F;
};

template <class Reader>
NG_PORTABLE void reduce(const ShortcutFactors& op, BatchOperands<Reader>& in, int c) {
  in.parameters[1][c] = ShortcutColumn(op, in.parameters[0], c % op.columns).factor();
}

template <class Reader>
NG_PORTABLE void reduce(const ShortcutWeightsGradient& gradient, BatchOperands<Reader>& in, int column) {
  const ShortcutFactors& op = gradient.op;
  float delta = 0;
  for (int c = column; c < op.count; c += op.columns) {
    delta += in.parameters[2][c];
    in.parameters[2][c] = 0;
  }
  const ShortcutColumn weights(op, in.parameters[0], column);
  for (int i = 0; i < op.operands; ++i) in.parameters[1][i * op.columns + column] += delta * weights.slope(i);
}

template <class Reader>
NG_PORTABLE void reduce(const Update& op, BatchOperands<Reader>& in, int i) {
  const float* stored = in.parameters[0];
  const UpdateControls step{stored[0], stored[1], stored[2], stored[3], stored[4], stored[5], stored[6]};
  float value = in.parameters[1][i];
  if (step.iteration >= static_cast<float>(op.first_iteration)) {
    float& velocity = in.parameters[3][i];
    const float delta = in.parameters[2][i] - op.decay * step.batch * value;
    const float rate = step.rate * op.rate_scale;
    in.parameters[2][i] = 0;
    if (op.adam) {
      float& square = in.parameters[4][i];
      velocity = op.momentum * velocity + (1 - op.momentum) * delta;
      square = op.square_momentum * square + (1 - op.square_momentum) * delta * delta;
      value += rate * velocity * step.velocity_correction / (sqrtf(square * step.square_correction) + op.epsilon);
    } else {
      value += rate / step.batch * (velocity + delta);
      velocity = op.momentum * (velocity + delta);
    }
    if (op.clip > 0) value = clamp(value, -op.clip, op.clip);
  }
  if (op.averaged) {
    float& average = (op.adam ? in.parameters[5] : in.parameters[4])[i];
    average = step.average_keep * average + (1 - step.average_keep) * value;
    if (step.adopt_average != 0) value = average;
  }
  in.parameters[1][i] = value;
}

}  // namespace nightglass::ops
