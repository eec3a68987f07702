#include "backend/cuda/kernels/updates.h"

#include "backend/cuda/kernels/gathered.cuh"
#include "ops/reductions.h"

namespace nightglass::cuda {
namespace {

/// An item is four values.
struct UpdateJob : ArrayUpdate {
  NG_PORTABLE int items() const { return ceil_div(op.count, 4); }
};

/// The arithmetic of src/ops works on copies in registers, so that memory is read and written in whole vectors.
template <bool kAdam>
NG_DEVICE void update_four(const UpdateJob& job, int item) {
  constexpr int kArrays = kAdam ? 5 : 4;
  const auto is_used = [&](int array) { return array < kArrays - 1 || job.op.averaged; };
  ops::Update op = job.op;
  op.adam = kAdam;
  float values[kArrays][4] = {};
  struct {
    float* parameters[ops::kMostParameters];
  } in{{job.parameters[0]}};
#pragma unroll
  for (int i = 0; i < kArrays; ++i) {
    const float4 four = is_used(i) ? reinterpret_cast<const float4*>(job.parameters[i + 1])[item] : float4{};
    values[i][0] = four.x, values[i][1] = four.y, values[i][2] = four.z, values[i][3] = four.w;
    in.parameters[i + 1] = values[i];
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) ops::reduce(op, in, k);
#pragma unroll
  for (int i = 0; i < kArrays; ++i) {
    const float4 four{values[i][0], values[i][1], values[i][2], values[i][3]};
    if (is_used(i)) reinterpret_cast<float4*>(job.parameters[i + 1])[item] = four;
  }
}

NG_DEVICE void do_item(const UpdateJob& job, int item) {
  if (4 * item + 4 <= job.op.count) return job.op.adam ? update_four<true>(job, item) : update_four<false>(job, item);
  for (int i = 4 * item; i < job.op.count; ++i) ops::reduce(job.op, job, i);
}

}  // namespace

void launch_updates(const Stream& stream, std::span<const ArrayUpdate> updates) {
  launch_gathered<UpdateJob>(stream, updates);
}

}  // namespace nightglass::cuda
