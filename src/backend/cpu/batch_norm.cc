// Batch norm as training needs it. A plane is taken in runs that stay in the first-level cache through several passes.

#include <algorithm>
#include <array>

#include "backend/cpu/kernel.h"
#include "ops/reductions.h"

namespace nightglass::cpu {
namespace {

constexpr int kMostLanes = 16;
constexpr Stride kRunFloats = 1024;

using Lanes = std::array<float, kMostLanes>;
using Run = std::array<float, kRunFloats>;
using Parameters = std::array<float*, ops::kMostParameters>;

Parameters parameters_of(const Arguments& arguments) {
  Parameters pointers{};
  std::ranges::transform(arguments.parameters, pointers.begin(), [](Address address) { return address.as<float>(); });
  return pointers;
}

/// One block of one image, in each of a step's tensors.
struct PlaneJob {
  const Microkernels& microkernels;
  const Arguments& arguments;
  const Parameters& parameters;
  int image;
  int block;

  int channels() const { return arguments.inputs[0].layout.shape.channels; }
  const float* input(int index) const { return block_of(arguments.inputs[index], image, block); }
  float* output() const { return block_of(arguments.output, image, block); }

  /// Calls `body(lane, channel)` for the lanes that are no padding.
  template <class Body>
  void for_each_lane(const Body& body) const {
    for (int c = block * microkernels.lanes, lane = 0; lane < microkernels.lanes && c < channels(); ++lane, ++c)
      body(lane, c);
  }

  /// Calls `body(offset in floats, length in vectors)`.
  template <class Body>
  void for_each_run(const Body& body) const {
    const Stride floats = pixels(arguments.inputs[0].layout.shape) * microkernels.lanes;
    for (Stride at = 0; at < floats; at += kRunFloats) body(at, std::min(kRunFloats, floats - at) / microkernels.lanes);
  }
};

/// The normalisation of one block as factor·v + shift.
struct BlockNorm {
  Lanes factor{};
  Lanes shift{};
  Lanes mean{};

  explicit BlockNorm(const PlaneJob& job) {
    job.for_each_lane([&](int lane, int c) {
      const ops::ChannelNorm norm = ops::channel_norm(job, c);
      factor[lane] = norm.scale * norm.inverse_deviation;
      shift[lane] = norm.bias - norm.mean * factor[lane];
      mean[lane] = norm.mean;
    });
  }

  /// The delta before the activation, which may be put in `run`.
  const float* inner_delta(const PlaneJob& job, ops::Activation activation, Stride at, Stride count, Run& run) const {
    if (activation == ops::Activation::linear) return job.input(0) + at;
    job.microkernels.affine(job.input(1) + at, factor.data(), shift.data(), run.data(), count);
    job.microkernels.activation_gradient(activation, run.data(), job.input(0) + at, run.data(), count);
    return run.data();
  }
};

void compute(const ops::BatchNorm& op, const PlaneJob& job) {
  const BlockNorm norm(job);
  job.for_each_run([&](Stride at, Stride count) {
    job.microkernels.affine(job.input(0) + at, norm.factor.data(), norm.shift.data(), job.output() + at, count);
    job.microkernels.activate(op.activation, job.output() + at, job.output() + at, count);
  });
}

void compute(const ops::Gradient<ops::BatchNorm>& gradient, const PlaneJob& job) {
  const BlockNorm norm(job);
  // What the delta loses by way of the statistics, as slope·input + offset.
  Lanes slope{};
  Lanes offset{};
  job.for_each_lane([&](int lane, int c) {
    const float* means = job.parameters[4];
    slope[lane] = -norm.factor[lane] * means[job.channels() + c] * ops::channel_norm(job, c).inverse_deviation;
    offset[lane] = -norm.factor[lane] * means[c] - slope[lane] * norm.mean[lane];
  });
  Run run;
  job.for_each_run([&](Stride at, Stride count) {
    const float* delta = norm.inner_delta(job, gradient.op.activation, at, count, run);
    job.microkernels.affine(job.input(1) + at, slope.data(), offset.data(), job.output() + at, count);
    job.microkernels.add_scaled(delta, norm.factor.data(), job.output() + at, count);
  });
}

/// Two sums for each lane of a plane.
struct PlaneSums {
  std::array<double, kMostLanes> first{};
  std::array<double, kMostLanes> second{};
};

/// The sums of the values and of their squares. Each run is summed about its first value, so that a large mean costs no
/// precision.
PlaneSums sums_of(const ops::BatchStatistics& /*op*/, const PlaneJob& job) {
  PlaneSums sums;
  std::array<float, 2 * kMostLanes> moments{};
  job.for_each_run([&](Stride at, Stride count) {
    const float* values = job.input(0) + at;
    job.microkernels.moments(values, values, values, values, count, moments.data());
    for (int lane = 0; lane < job.microkernels.lanes; ++lane) {
      const double centre = values[lane];
      const double sum = moments[lane] + centre * static_cast<double>(count);
      sums.first[lane] += sum;
      sums.second[lane] += moments[job.microkernels.lanes + lane] + centre * (moments[lane] + sum);
    }
  });
  return sums;
}

/// The sums of the delta and of its product with the input's distance from the mean.
PlaneSums sums_of(const ops::BatchNormSums& op, const PlaneJob& job) {
  static constexpr Lanes kZeros{};
  const BlockNorm norm(job);
  PlaneSums sums;
  std::array<float, 2 * kMostLanes> moments{};
  Run run;
  job.for_each_run([&](Stride at, Stride count) {
    const float* delta = norm.inner_delta(job, op.activation, at, count, run);
    job.microkernels.moments(delta, kZeros.data(), job.input(1) + at, norm.mean.data(), count, moments.data());
    for (int lane = 0; lane < job.microkernels.lanes; ++lane) {
      sums.first[lane] += moments[lane];
      sums.second[lane] += moments[job.microkernels.lanes + lane];
    }
  });
  return sums;
}

void store(const ops::BatchStatistics& /*op*/, const Parameters& parameters, int c, double sum, double squares,
           double count) {
  ops::store_statistics(parameters.data(), c, sum / count, std::max(squares - sum * sum / count, 0.0), count);
}

void store(const ops::BatchNormSums& op, const Parameters& parameters, int c, double deltas, double products,
           double count) {
  const float inverse_deviation = ops::inverse_sqrt(parameters[3][c] + ops::BatchNorm::kEpsilon);
  ops::store_sums(op, parameters.data(), c, deltas, products * inverse_deviation, count);
}

template <class Op>
class BatchNormKernel final : public Kernel {
 public:
  BatchNormKernel(const Machine& machine, const Op& op, const Step& step)
      : microkernels_(machine.microkernels), op_(op), shape_(step.inputs[0].shape), blocks_(step.inputs[0].blocks()) {}

  std::string name() const override { return operation_name(op_); }
  std::size_t scratch_bytes(int batch) const override { return kReduces ? sizeof(PlaneSums) * batch * blocks_ : 0; }

  void launch(Queue& queue, const Arguments& arguments) const override {
    const Parameters parameters = parameters_of(arguments);
    pool_of(queue).parallel_for(arguments.batch * blocks_, [&](int task, ThreadPool::Worker& /*worker*/) {
      const PlaneJob job{microkernels_, arguments, parameters, task / blocks_, task % blocks_};
      if constexpr (kReduces) {
        arguments.scratch.as<PlaneSums>()[task] = sums_of(op_, job);
      } else {
        compute(op_, job);
      }
    });
    if constexpr (kReduces) add_up(arguments.scratch.as<PlaneSums>(), arguments.batch, parameters);
  }

 private:
  static constexpr bool kReduces = std::is_base_of_v<ops::Reduction, Op>;

  /// In the order of the images, whichever threads had them.
  void add_up(const PlaneSums* planes, int batch, const Parameters& parameters) const {
    for (int c = 0; c < shape_.channels; ++c) {
      double first = 0;
      double second = 0;
      for (int image = 0; image < batch; ++image) {
        const PlaneSums& plane = planes[image * blocks_ + c / microkernels_.lanes];
        first += plane.first[c % microkernels_.lanes];
        second += plane.second[c % microkernels_.lanes];
      }
      store(op_, parameters, c, first, second, static_cast<double>(batch * pixels(shape_)));
    }
  }

  const Microkernels& microkernels_;
  Op op_;
  Shape shape_;
  int blocks_;
};

}  // namespace

std::unique_ptr<Kernel> batch_norm_kernel(const Machine& machine, const Step& step) {
  if (!step.trainable || !machine.is_blocked(step)) return nullptr;
  const auto make = [&]<class Op>(const Op& op) -> std::unique_ptr<Kernel> {
    if constexpr (OneOf<Op, ops::BatchNorm, ops::Gradient<ops::BatchNorm>, ops::BatchStatistics, ops::BatchNormSums>) {
      return std::make_unique<BatchNormKernel<Op>>(machine, op, step);
    }
    return nullptr;
  };
  return std::visit(make, step.node.op);
}

}  // namespace nightglass::cpu
