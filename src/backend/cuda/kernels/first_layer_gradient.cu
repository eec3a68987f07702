// The first layer has too few channels for a chunk, and its gradient is bound by reading the delta. Each warp goes its
// own way: it lays 32 windows and their deltas out in shared memory, and multiplies them while the next are read.

#include "backend/cuda/kernels/gradient_share.cuh"
#include "backend/cuda/kernels/mma.cuh"

namespace nightglass::cuda {
namespace {

using Part = FirstLayerGradientTile;

constexpr int kWarps = Part::kThreads / kWarp;
constexpr int kColumns = Part::kTaps * kThinBlock;
constexpr int kInputChunks = kColumns / kBlock;
constexpr int kDeltaChunks = Part::kFilters / kBlock;
/// An odd number spreads the rows over the banks.
constexpr int kRowChunks = kInputChunks + kDeltaChunks + 1;

using Rows = uint4[kWarp][kRowChunks];

/// A lane has the window of one position, and a chunk of the deltas of several.
class RowLoader {
 public:
  NG_DEVICE RowLoader(const GradientJob& job, const GradientShare& share)
      : job_(job), first_tap_(share.column_tile * Part::kTaps), filter_(share.first_filter + delta_chunk() * kBlock) {}

  NG_DEVICE void read(int first_row) {
#pragma unroll
    for (int i = 0; i < kDeltaChunks; ++i) {
      const bool exists = first_row + delta_row(i) < job_.rows && filter_ < job_.group_filters;
      const auto* from = job_.output.at<const Bfloat16>(0, first_row + delta_row(i), filter_);
      deltas_[i] = exists ? *reinterpret_cast<const uint4*>(from) : uint4{};
    }
    const Window window = window_at(job_, min(first_row + lane(), job_.rows - 1), false);
    const Shape& shape = job_.input.shape;
    const auto* image = reinterpret_cast<const uint2*>(job_.input.at<const Bfloat16>(window.image, 0, 0));
#pragma unroll
    for (int i = 0; i < Part::kTaps; ++i) {
      const auto [row, column] = job_.order.window_width.divide(first_tap_ + i);
      const int y = window.top + row * job_.op.dilation;
      const int x = window.left + column * job_.op.dilation;
      taps_[i] = row < job_.op.size.height && is_inside(shape, y, x) ? image[y * shape.width + x] : uint2{};
    }
  }

  NG_DEVICE void lay_out(Rows& rows) const {
#pragma unroll
    for (int i = 0; i < kInputChunks; ++i)
      rows[lane()][i] = {taps_[2 * i].x, taps_[2 * i].y, taps_[2 * i + 1].x, taps_[2 * i + 1].y};
#pragma unroll
    for (int i = 0; i < kDeltaChunks; ++i) rows[delta_row(i)][kInputChunks + delta_chunk()] = deltas_[i];
  }

 private:
  static NG_DEVICE int lane() { return thread_index() % kWarp; }
  static NG_DEVICE int delta_row(int i) { return (i * kWarp + lane()) / kDeltaChunks; }
  static NG_DEVICE int delta_chunk() { return lane() % kDeltaChunks; }

  const GradientJob& job_;
  int first_tap_;
  int filter_;
  uint2 taps_[Part::kTaps];
  uint4 deltas_[kDeltaChunks];
};

using Sums = float[kColumns / 16][kDeltaChunks][4];

NG_DEVICE void multiply(const Rows& rows, Sums& sums) {
  const int lane = thread_index() % kWarp;
  const auto matrices = [&](int row, int chunk) {
    return load_matrices<true>(reinterpret_cast<const std::byte*>(&rows[row][chunk]));
  };
#pragma unroll
  for (int first = 0; first < kWarp; first += 16) {
#pragma unroll
    for (int j = 0; j < kDeltaChunks; j += 2) {
      const uint4 deltas = matrices(first + lane % 16, kInputChunks + j + lane / 16);
#pragma unroll
      for (int i = 0; i < kColumns / 16; ++i) {
        const uint4 inputs = matrices(first + lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2);
        multiply_fragments<Bfloat16>(sums[i][j], inputs, make_uint2(deltas.x, deltas.y));
        multiply_fragments<Bfloat16>(sums[i][j + 1], inputs, make_uint2(deltas.z, deltas.w));
      }
    }
  }
}

__global__ void __launch_bounds__(Part::kThreads, Part::kBlocks) first_layer_gradient_kernel(NG_JOB GradientJob job) {
  if (!kHasType<Bfloat16>) __trap();
  __shared__ Rows of_warps[kWarps];
  const GradientShare share(job, Part::kFilters, ceil_div(job.rows, Part::kThreads));
  const int warp = thread_index() / kWarp;
  const auto first_row = [&](int stage) { return (share.first_stage + stage) * Part::kThreads + warp * kWarp; };
  RowLoader loader(job, share);
  Sums sums = {};
  begin_kernel();
  loader.read(first_row(0));
#pragma unroll 1
  for (int stage = 0; stage < share.stages; ++stage) {
    loader.lay_out(of_warps[warp]);
    __syncwarp();
    if (stage + 1 < share.stages) loader.read(first_row(stage + 1));
    multiply(of_warps[warp], sums);
    __syncwarp();
  }

  // The warps add their sums one after another, and the last one stores them.
  auto* totals = reinterpret_cast<float*>(of_warps);
  const int first = share.column_tile * kColumns;
  const auto write = share.writer(job, first, job.columns());
#pragma unroll 1
  for (int turn = 0; turn < kWarps; ++turn) {
    __syncthreads();
    if (warp != turn) continue;
    const auto add = [&](int column, int filter, float sum) {
      float& total = totals[filter * (kColumns + 4) + column];
      total = turn == 0 ? sum : total + sum;
      if (turn == kWarps - 1) write(column, filter, total);
    };
#pragma unroll
    for (int i = 0; i < kColumns / 16 * kDeltaChunks; ++i)
      visit_fragment(i / kDeltaChunks * 16, i % kDeltaChunks * 8, sums[i / kDeltaChunks][i % kDeltaChunks], add);
  }
}

}  // namespace

void launch_first_layer_gradient(const Stream& stream, const GradientJob& job) {
  stream.launch(first_layer_gradient_kernel, {.blocks = dim3(job.tiles() * job.splits), .threads = Part::kThreads},
                job);
}

}  // namespace nightglass::cuda
