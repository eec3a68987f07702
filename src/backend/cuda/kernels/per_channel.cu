#include "backend/cuda/kernels/per_channel.h"

#include "backend/cuda/kernels/activations.cuh"
#include "ops/reductions.h"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = ChannelTiling::kThreads;
constexpr int kDepth = ChannelTiling::kDepth;

/// A thread's pixels whose loads are in flight together.
using Blocks = Block[kDepth];

template <class Op>
struct PerChannelJob : PerChannelTensors {
  Op op;

  NG_DEVICE int channels() const { return input.shape.channels; }
  /// `value(c)` for the block from `first` on. Padding repeats the last channel.
  template <class Value>
  NG_DEVICE Block per_channel(int first, const Value& value) const {
    return Block::of([&](int i) { return value(min(first + i, channels() - 1)); });
  }
};

template <class Visit>
NG_DEVICE void for_each_depth(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kDepth; ++i) visit(i);
}

/// As ops::ChannelNorm.
struct BlockNorm {
  Block scale;
  Block bias;
  Block mean;
  Block inverse_deviation;

  template <class Op>
  NG_DEVICE BlockNorm(const PerChannelJob<Op>& job, int first)
      : scale(job.per_channel(first, [&](int c) { return ops::channel_norm(job, c).scale; })),
        bias(job.per_channel(first, [&](int c) { return ops::channel_norm(job, c).bias; })),
        mean(job.per_channel(first, [&](int c) { return ops::channel_norm(job, c).mean; })),
        inverse_deviation(job.per_channel(first, [&](int c) { return ops::channel_norm(job, c).inverse_deviation; })) {}

  NG_DEVICE Block normalize(const Block& values) const { return (values - mean) * inverse_deviation; }
  NG_DEVICE Block shift(const Block& normalized) const { return scale * normalized + bias; }

  /// Takes `deltas` back through the activation, and normalises `values`.
  template <class T>
  NG_DEVICE void step_back(ops::Activation activation, Blocks& deltas, Blocks& values) const {
    for_each_depth([&](int i) {
      values[i] = normalize(values[i]);
      Block slopes[] = {shift(values[i])};
      find_slopes<T>(activation, slopes);
      deltas[i] = deltas[i] * slopes[0];
    });
  }
};

/// One thread's work. It is called with blocks of the first input and, if it `reads_other`, of the second, and leaves
/// the output in place of the first. A Reduction leaves the terms of two sums, and has a `finish` for a channel's
/// totals.
template <class T, class Op>
class Pass;

/// Distances are taken from a typical value, so that their squares lose nothing to a large mean.
template <class T>
class Pass<T, ops::BatchStatistics> {
 public:
  using Job = PerChannelJob<ops::BatchStatistics>;

  NG_DEVICE Pass(const Job& job, int first) : typical_(load(typical(job, first))) {}

  static NG_DEVICE bool reads_other(const Job& /*job*/) { return false; }

  NG_DEVICE void operator()(Blocks& values, Blocks& squares) const {
    for_each_depth([&](int i) {
      values[i] = values[i] - typical_;
      squares[i] = values[i] * values[i];
    });
  }

  static NG_DEVICE void finish(const Job& job, int c, double distances, double squares) {
    const double mean = distances / job.tiling.rows;
    ops::store_statistics(job.parameters, c, static_cast<float>(*typical(job, c)) + mean,
                          greater(squares - distances * mean, 0.0), job.tiling.rows);
  }

 private:
  static NG_DEVICE const T* typical(const Job& job, int channel) {
    const Shape& shape = job.input.shape;
    return job.input.at<const T>(0, shape.height / 2 * shape.width + shape.width / 2, channel);
  }

  Block typical_;
};

template <class T>
class Pass<T, ops::BatchNorm> {
 public:
  using Job = PerChannelJob<ops::BatchNorm>;

  NG_DEVICE Pass(const Job& job, int first) : activation_(job.op.activation), norm_(job, first) {}

  static NG_DEVICE bool reads_other(const Job& job) { return job.other.data != nullptr; }

  NG_DEVICE void operator()(Blocks& values, Blocks& addends) const {
    for_each_depth([&](int i) { values[i] = norm_.shift(norm_.normalize(values[i])); });
    activate<T>(activation_, values);
    for_each_depth([&](int i) { values[i] = values[i] + addends[i]; });
  }

 private:
  ops::Activation activation_;
  BlockNorm norm_;
};

template <class T>
class Pass<T, ops::BatchNormSums> {
 public:
  using Job = PerChannelJob<ops::BatchNormSums>;

  NG_DEVICE Pass(const Job& job, int first) : activation_(job.op.activation), norm_(job, first) {}

  static NG_DEVICE bool reads_other(const Job& /*job*/) { return true; }

  NG_DEVICE void operator()(Blocks& deltas, Blocks& values) const {
    norm_.step_back<T>(activation_, deltas, values);
    for_each_depth([&](int i) { values[i] = deltas[i] * values[i]; });
  }

  static NG_DEVICE void finish(const Job& job, int c, double deltas, double products) {
    ops::store_sums(job.op, job.parameters, c, deltas, products, job.tiling.rows);
  }

 private:
  ops::Activation activation_;
  BlockNorm norm_;
};

template <class T>
class Pass<T, ops::Gradient<ops::BatchNorm>> {
 public:
  using Job = PerChannelJob<ops::Gradient<ops::BatchNorm>>;

  NG_DEVICE Pass(const Job& job, int first)
      : activation_(job.op.op.activation),
        norm_(job, first),
        mean_delta_(job.per_channel(first, [&](int c) { return job.parameters[4][c]; })),
        mean_product_(job.per_channel(first, [&](int c) { return job.parameters[4][job.channels() + c]; })) {}

  static NG_DEVICE bool reads_other(const Job& /*job*/) { return true; }

  NG_DEVICE void operator()(Blocks& deltas, Blocks& values) const {
    norm_.step_back<T>(activation_, deltas, values);
    for_each_depth([&](int i) {
      deltas[i] = norm_.scale * (norm_.inverse_deviation * (deltas[i] - mean_delta_ - values[i] * mean_product_));
    });
  }

 private:
  ops::Activation activation_;
  BlockNorm norm_;
  Block mean_delta_;
  Block mean_product_;
};

template <class T>
class Pass<T, ops::DeltaSums> {
 public:
  using Job = PerChannelJob<ops::DeltaSums>;

  NG_DEVICE Pass(const Job& /*job*/, int /*first*/) {}

  static NG_DEVICE bool reads_other(const Job& job) { return job.op.weighted; }

  NG_DEVICE void operator()(Blocks& deltas, Blocks& values) const {
    for_each_depth([&](int i) { values[i] = deltas[i] * values[i]; });
  }

  static NG_DEVICE void finish(const Job& job, int c, double deltas, double products) {
    job.parameters[0][c] += static_cast<float>(job.op.weighted ? products : deltas);
  }
};

/// Where the parts of one of a channel's two sums lie.
NG_DEVICE float* parts_of(const PerChannelTensors& job, int channel, int sum) {
  return job.scratch + (2 * channel + sum) * job.tiling.parts;
}

/// Adds up the threads of the block that have the same channels.
NG_DEVICE void store_part(const PerChannelTensors& job, int line, int first_channel, Block (&sums)[2]) {
  __shared__ Block of_threads[2][kThreads];
  for (int lines = job.tiling.down; lines > 1;) {
    const int kept = ceil_div(lines, 2);
    if (line >= kept && line < lines) {
      of_threads[0][thread_index()] = sums[0];
      of_threads[1][thread_index()] = sums[1];
    }
    __syncthreads();
    if (line + kept < lines) {
      sums[0] = sums[0] + of_threads[0][thread_index() + kept * job.tiling.across];
      sums[1] = sums[1] + of_threads[1][thread_index() + kept * job.tiling.across];
    }
    lines = kept;
  }
  if (line > 0) return;
#pragma unroll
  for (int i = 0; i < 2 * kBlock; ++i)
    parts_of(job, first_channel + i % kBlock, i / kBlock)[blockIdx.x] = sums[i / kBlock][i % kBlock];
}

/// Sums go from the last pixel to the first, and outputs the other way, so that each starts on what the kernel before
/// it left in the cache.
template <class T, class Op>
__global__ void __launch_bounds__(kThreads, ChannelTiling::kBlocks) per_channel_kernel(NG_JOB PerChannelJob<Op> job) {
  constexpr bool kSums = std::is_base_of_v<ops::Reduction, Op>;
  const ChannelTiling& tiling = job.tiling;
  const int line = thread_index() / tiling.across;
  const int channel = (static_cast<int>(blockIdx.y) * tiling.across + thread_index() % tiling.across) * kBlock;
  begin_kernel();
  Block sums[2] = {};
  if (line < tiling.down && channel < job.channels()) {
    const Pass<T, Op> pass(job, channel);
    const int round = tiling.down * kDepth;
#pragma unroll 1
    for (int first = static_cast<int>(blockIdx.x) * round + line; first < tiling.rows; first += tiling.parts * round) {
      Blocks values;
      Blocks others = {};
      for_each_depth([&](int i) {
        const int turn = min(first + i * tiling.down, tiling.rows - 1);
        const int row = kSums ? tiling.rows - 1 - turn : turn;
        values[i] = load(job.input.template at<const T>(0, row, channel));
        if (pass.reads_other(job)) others[i] = load(job.other.template at<const T>(0, row, channel));
      });
      pass(values, others);
      for_each_depth([&](int i) {
        if (first + i * tiling.down >= tiling.rows) return;
        if (!kSums) return write<T>(job.output, 0, first + i * tiling.down, channel, values[i]);
        sums[0] = sums[0] + values[i];
        sums[1] = sums[1] + others[i];
      });
    }
  }
  if constexpr (kSums) store_part(job, line, channel, sums);
}

/// A warp has one channel.
template <class T, class Op>
__global__ void __launch_bounds__(kThreads) totals_kernel(NG_JOB PerChannelJob<Op> job) {
  begin_kernel();
  const int channel = index_in_grid() / kWarp;
  const int lane = thread_index() % kWarp;
  if (channel >= job.channels()) return;
  double first = 0;
  double second = 0;
#pragma unroll 4
  for (int part = lane; part < job.tiling.parts; part += kWarp) {
    first += parts_of(job, channel, 0)[part];
    second += parts_of(job, channel, 1)[part];
  }
  first = sum_over_warp(first);
  second = sum_over_warp(second);
  if (lane == 0) Pass<T, Op>::finish(job, channel, first, second);
}

constexpr int kMomentThreads = 1024;

/// A thread block has one block of channels, and a quad of threads has its two sums of one part at a time.
__global__ void __launch_bounds__(kMomentThreads) moment_totals_kernel(NG_JOB MomentTotals job) {
  __shared__ double of_warps[kMomentThreads / kWarp][2 * kBlock];
  const int lane = thread_index() % kWarp;
  const int first = static_cast<int>(blockIdx.x) * kBlock;
  const int padded = round_up(job.channels, kBlock);
  begin_kernel();
  float sums[4] = {};
#pragma unroll 4
  for (int row = thread_index() / 2; row < 2 * job.parts; row += kMomentThreads / 2) {
    const float4 four = *reinterpret_cast<const float4*>(job.moments + row * padded + first + lane % 2 * 4);
    sums[0] += four.x, sums[1] += four.y, sums[2] += four.z, sums[3] += four.w;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    for (int apart = 4; apart < kWarp; apart *= 2) sums[i] += __shfl_xor_sync(kAllLanes, sums[i], apart);
    if (lane < 4) of_warps[thread_index() / kWarp][4 * lane + i] = sums[i];
  }
  __syncthreads();
  // A warp for each channel.
  const int channel = thread_index() / kWarp;
  if (channel >= kBlock || first + channel >= job.channels) return;
  const double total = sum_over_warp(of_warps[lane][channel]);
  const double squares = sum_over_warp(of_warps[lane][kBlock + channel]);
  const double mean = total / job.rows;
  if (lane == 0)
    ops::store_statistics(job.parameters, first + channel, mean, greater(squares - total * mean, 0.0), job.rows);
}

template <class Op>
void launch_pass(const Stream& stream, const Op& op, const PerChannelTensors& tensors) {
  const PerChannelJob<Op> job{tensors, op};
  with_training_type(tensors.type, [&](auto element) {
    using T = decltype(element);
    stream.launch(per_channel_kernel<T, Op>,
                  {.blocks = dim3(job.tiling.parts, job.tiling.stripes), .threads = kThreads}, job);
    if constexpr (std::is_base_of_v<ops::Reduction, Op>) {
      const Grid grid{.blocks = dim3(ceil_div(op.count, kThreads / kWarp)), .threads = kThreads};
      stream.launch(totals_kernel<T, Op>, grid, job);
    }
  });
}

}  // namespace

void launch_moment_totals(const Stream& stream, const MomentTotals& job) {
  stream.launch(moment_totals_kernel, {.blocks = dim3(ceil_div(job.channels, kBlock)), .threads = kMomentThreads}, job);
}

void launch_per_channel(const Stream& stream, const ops::BatchStatistics& op, const PerChannelTensors& tensors) {
  launch_pass(stream, op, tensors);
}

void launch_per_channel(const Stream& stream, const ops::BatchNorm& op, const PerChannelTensors& tensors) {
  launch_pass(stream, op, tensors);
}

void launch_per_channel(const Stream& stream, const ops::BatchNormSums& op, const PerChannelTensors& tensors) {
  launch_pass(stream, op, tensors);
}

void launch_per_channel(const Stream& stream, const ops::Gradient<ops::BatchNorm>& op,
                        const PerChannelTensors& tensors) {
  launch_pass(stream, op, tensors);
}

void launch_per_channel(const Stream& stream, const ops::DeltaSums& op, const PerChannelTensors& tensors) {
  launch_pass(stream, op, tensors);
}

}  // namespace nightglass::cuda
