#include "backend/cuda/kernels/trainable_weights.h"

#include "backend/cuda/kernels/gathered.cuh"
#include "ops/operands.h"

namespace nightglass::cuda {
namespace {

/// The channels of one item of a GEMM.
constexpr int kQuad = 4;
/// So many quads of a filter stay together, and fill whole sectors of the cache.
constexpr int kQuadRun = 4;

/// An item is one tap of a filter: all of it if the convolution is depthwise, and else a quad of it. Items follow the
/// source as far as they can.
struct PackingJob : Packing {
  Divisor taps;
  Divisor middle;  ///< Runs of quads, or filters if the kernel is transposed.
  int quads = 1;
  int count = 0;

  PackingJob() = default;
  explicit PackingJob(const Packing& packing) : Packing(packing), taps(op.size.width * op.size.height) {
    const int filters = round_up(op.filters, kBlock);
    count = filters * taps.value();
    if (chunk_channels == 0) return;
    quads = order.chunks / taps.value() * chunk_channels / kQuad;
    middle = Divisor(op.transposed ? filters : ceil_div(quads, kQuadRun));
    count *= round_up(quads, kQuadRun);
  }

  NG_PORTABLE int items() const { return count; }
};

template <class T>
NG_DEVICE void pack_quad(const PackingJob& job, int filter, int quad, int tap) {
  struct alignas(kQuad * sizeof(T)) Quad {
    T values[kQuad];
  };
  const ops::Convolution& op = job.op;
  const ops::FilterWeights place = ops::filter_weights(op, job.group_channels, filter);
  const int group = op.groups == 1 ? 0 : filter / (op.filters / op.groups) % job.joined_groups;
  const auto weight = [&](int i) {
    const int channel = quad * kQuad + i - group * job.group_channels;
    const bool exists = filter < op.filters && channel >= 0 && channel < job.group_channels;
    return T(exists ? job.trainable.kernel[ops::weight_index(place, channel, tap)] : 0.F);
  };
  Quad* packed = static_cast<Quad*>(job.weights) + std::int64_t{filter} * (job.filter_length / kQuad);
  const int shift = job.chunk_channels > kQuad ? 1 : 0;
  packed[(job.order.chunk_of(tap, quad >> shift) << shift) + (quad & shift)] = {
      {weight(0), weight(1), weight(2), weight(3)}};
  if (quad > 0 || tap > 0) return;
  for (int i = job.order.chunks << shift; i < job.filter_length / kQuad; ++i)
    packed[i] = {{T(0.F), T(0.F), T(0.F), T(0.F)}};
}

NG_DEVICE void do_item(const PackingJob& job, int item) {
  const auto [rest, tap] = job.taps.divide(item);
  int filter = rest;
  int quad = 0;
  if (job.chunk_channels > 0) {
    const auto [outer, middle] = job.middle.divide(rest / kQuadRun);
    filter = job.op.transposed ? middle : outer;
    quad = (job.op.transposed ? outer : middle) * kQuadRun + rest % kQuadRun;
  }
  const bool exists = filter < job.op.filters;
  if (quad == 0 && tap == 0) job.bias[filter] = exists ? job.trainable.bias[filter] : 0;
  if (job.chunk_channels == 0) {
    static_cast<float*>(job.weights)[tap * round_up(job.op.filters, kBlock) + filter] =
        exists ? job.trainable.kernel[ops::weight_index(ops::filter_weights(job.op, 1, filter), 0, tap)] : 0;
  } else if (quad < job.quads) {
    job.type == ElementType::float32 ? pack_quad<float>(job, filter, quad, tap)
                                     : pack_quad<Bfloat16>(job, filter, quad, tap);
  }
}

/// It starts only when all before it is done, and the next kernel cannot start before it does.
__global__ void fence_kernel(int /*nothing*/) {}

}  // namespace

void launch_packings(const Stream& stream, std::span<const Packing> packings) {
  if (packings.empty()) return;
  launch_gathered<PackingJob>(stream, packings);
  stream.launch(fence_kernel, {.blocks = dim3(1), .threads = 1, .may_start_early = false}, 0);
}

}  // namespace nightglass::cuda
