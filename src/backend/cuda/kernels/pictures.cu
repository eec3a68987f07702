// Compiled without fused multiply-adds, so that floats round as they do on the host.

#include "backend/cuda/kernels/pictures.h"

#include <algorithm>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/frames.h"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = 256;

// None of these kernels starts early or lets the next one do so. Indexing is slow and needs few multiprocessors, and
// blocks that waited for it on the others would keep another batch's network off them.
Grid late_grid(dim3 blocks, int threads) {
  return {.blocks = blocks, .threads = threads, .may_start_early = false};
}

Grid thread_for_each_pixel(Size size) {
  return late_grid(dim3(ceil_div(size.width * size.height, kThreads)), kThreads);
}

struct JpegBatch {
  StagedJpeg pictures[kImagesPerLaunch];
};

/// A thread block for each picture.
__global__ void __launch_bounds__(ops::JpegIndexer::kThreads) jpeg_index_kernel(NG_JOB JpegBatch batch) {
  __shared__ ops::JpegIndexer indexer;
  const StagedJpeg& picture = batch.pictures[blockIdx.x];
  const auto* __restrict__ from = static_cast<const uint4*>(picture.staged);
  auto* __restrict__ to = static_cast<uint4*>(picture.destination);
  const auto count = static_cast<int>(picture.bytes / sizeof(uint4));
  // Several loads at once, since each crosses the bus.
  constexpr int kLoads = 4;
  for (int first = thread_index(); first < count; first += kLoads * ops::JpegIndexer::kThreads) {
    uint4 loaded[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) loaded[i] = from[min(first + i * ops::JpegIndexer::kThreads, count - 1)];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (const int at = first + i * ops::JpegIndexer::kThreads; at < count) to[at] = loaded[i];
    }
  }
  __syncthreads();
  if (indexer.run(picture.job)) return;
  if (thread_index() == 0) *picture.failed = true;
  // The rest of the batch goes on, so the network gets a black picture.
  const ops::GridOutput& output = picture.job.output;
  const int bytes = output.grid.size.width * output.grid.size.height * output.channels;
  for (int i = thread_index(); i < bytes; i += ops::JpegIndexer::kThreads) output.pixels[i] = 0;
}

/// The grid is tiles x pictures.
__global__ void __launch_bounds__(ops::JpegTiling::kThreads) jpeg_tile_kernel(NG_JOB JpegBatch batch) {
  __shared__ ops::JpegTile tile;
  const StagedJpeg& picture = batch.pictures[blockIdx.y];
  if (!tile.run(picture.job, picture.tiling, static_cast<int>(blockIdx.x)) && thread_index() == 0)
    *picture.failed = true;
}

__global__ void __launch_bounds__(kThreads) yuv_kernel(NG_JOB ops::YuvJob job) {
  const Size size = job.output.grid.size;
  const int row = index_in_grid() / size.width;
  if (row < size.height) ops::convert_yuv(job, row, index_in_grid() % size.width);
}

template <class T>
__global__ void __launch_bounds__(kThreads) channels_kernel(NG_JOB ChannelConversion job) {
  const int row = index_in_grid() / job.grid.size.width;
  if (row >= job.grid.size.height) return;
  const int y = job.grid.rows[row];
  const int x = job.grid.columns[index_in_grid() % job.grid.size.width];
  const auto read = [&](int channel) { return static_cast<T>(ops::read_sample(job.image, channel, y, x)); };
  const bool is_colour = job.image.channels >= 3;
  const auto colour = [&](int c) { return read(is_colour ? (job.bgr ? 2 - c : c) : 0); };
  T* pixel = static_cast<T*>(job.pixels) + std::int64_t{index_in_grid()} * job.channels;
  if (job.channels >= 3) {
    for (int c = 0; c < 3; ++c) pixel[c] = colour(c);
  } else {
    pixel[0] = is_colour ? ops::grey_of(colour(0), colour(1), colour(2)) : read(0);
  }
  if (job.channels % 2 == 0) pixel[job.channels - 1] = read(job.image.channels - 1);
}

struct OutlierSearch {
  ops::Pixels image;
  float* found;
};

__global__ void __launch_bounds__(kThreads) outlier_kernel(NG_JOB OutlierSearch job) {
  const ops::Pixels& image = job.image;
  const int y = index_in_grid() / image.size.width;
  float value = 0;
  for (int c = 0; y < image.size.height && c < image.channels && ops::is_near_unit_range(value) != 0; ++c) {
    value = ops::read_sample(image, c, y, index_in_grid() % image.size.width);
  }
  // One store for each warp, since each crosses the bus.
  const unsigned outliers = __ballot_sync(kAllLanes, ops::is_near_unit_range(value) == 0);
  if (thread_index() % kWarp == __ffs(static_cast<int>(outliers)) - 1) *job.found = value;
}

}  // namespace

void launch_decode(const Stream& stream, std::span<const StagedJpeg> pictures) {
  JpegBatch batch{};
  std::copy_n(pictures.begin(), pictures.size(), batch.pictures);
  int tiles = 0;
  for (const StagedJpeg& picture : pictures) tiles = std::max(tiles, picture.tiling.count);
  stream.launch(jpeg_index_kernel, late_grid(dim3(pictures.size()), ops::JpegIndexer::kThreads), batch);
  stream.launch(jpeg_tile_kernel, late_grid(dim3(tiles, pictures.size()), ops::JpegTiling::kThreads), batch);
}

void launch_convert(const Stream& stream, const ops::YuvJob& job) {
  stream.launch(yuv_kernel, thread_for_each_pixel(job.output.grid.size), job);
}

void launch_convert(const Stream& stream, const ChannelConversion& job) {
  const Sample sample = job.image.sample;
  stream.launch(sample == Sample::uint8    ? channels_kernel<std::uint8_t>
                : sample == Sample::uint16 ? channels_kernel<std::uint16_t>
                                           : channels_kernel<float>,
                thread_for_each_pixel(job.grid.size), job);
}

void launch_find_outlier(const Stream& stream, const ops::Pixels& image, float* found) {
  stream.launch(outlier_kernel, thread_for_each_pixel(image.size), OutlierSearch{image, found});
}

}  // namespace nightglass::cuda
