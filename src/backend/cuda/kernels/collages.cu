// Compiled without fused multiply-adds, so that pixels round as they do on the host.

#include "backend/cuda/kernels/collages.h"

#include "backend/cuda/kernels/common.cuh"

namespace nightglass::cuda {
namespace {

// A thread block has a square tile of one image. A thread has a few pixels of one column, kWarps rows apart.
constexpr int kSide = kWarp;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kOwnPixels = kSide / kWarps;

constexpr std::size_t blur_bytes(int taps) {
  return sizeof(float4) * (kThreads + kWarps * (kSide + taps - 1));
}

static_assert(blur_bytes(ops::Blur::kMostTaps) <= kDefaultSharedBytes);
static_assert(ops::kMostPictureChannels == kThinBlock);

NG_DEVICE void add_weighted(ops::Colour& sum, const float4& colour, float weight) {
  const float values[] = {colour.x, colour.y, colour.z, colour.w};
#pragma unroll
  for (int c = 0; c < kThinBlock; ++c) sum.values[c] += weight * values[c];
}

NG_DEVICE float4 as_vector(const ops::Colour& colour) {
  return make_float4(colour.values[0], colour.values[1], colour.values[2], colour.values[3]);
}

/// For the whole block. Each warp paints one row of the tile's surroundings and blurs it sideways, and then every
/// thread adds those rows to its pixels.
NG_DEVICE void blur_tile(const ops::Patch& patch, int left, int top, ops::Colour (&sums)[kOwnPixels]) {
  extern __shared__ float4 blur_storage[];
  const ops::Blur& blur = patch.blur;
  const ops::Rectangle& area = patch.area;
  const int lane = thread_index() % kWarp;
  const int warp = thread_index() / kWarp;
  const int reach = kSide + blur.taps - 1;
  float4* sideways = blur_storage;
  float4* row = blur_storage + kThreads + warp * reach;
  for (int first = 0; first < reach; first += kWarps) {
    const int y = min(max(top + first + warp - blur.taps / 2, area.top), area.bottom - 1);
    for (int i = lane; i < reach; i += kWarp)
      row[i] = as_vector(ops::painted(patch, min(max(left + i - blur.taps / 2, area.left), area.right - 1), y));
    __syncthreads();
    ops::Colour sum;
    for (int i = 0; i < blur.taps; ++i) add_weighted(sum, row[lane + i], blur.weights[i]);
    sideways[thread_index()] = as_vector(sum);
    __syncthreads();
    for (int i = 0; i < kWarps; ++i) {
#pragma unroll
      for (int k = 0; k < kOwnPixels; ++k) {
        const int tap = first + i - (k * kWarps + warp);
        if (tap >= 0 && tap < blur.taps) add_weighted(sums[k], sideways[i * kWarp + lane], blur.weights[tap]);
      }
    }
  }
}

template <class T>
NG_DEVICE void write_pixel(const View& input, int pixel, const uchar4& bytes) {
  struct alignas(kThinBlock * sizeof(T)) Thin {
    T values[kThinBlock];
  };
  const auto unit = [](float byte) { return T(ops::to_unit(byte, 255, false)); };
  auto* to = reinterpret_cast<Thin*>(input.at<T>(static_cast<int>(blockIdx.z), pixel, 0));
  to[0] = {{unit(bytes.x), unit(bytes.y), unit(bytes.z), input.shape.channels > 3 ? unit(bytes.w) : T(0.F)}};
  if (input.pixel_stride > kThinBlock) to[1] = {{T(0.F), T(0.F), T(0.F), T(0.F)}};
}

template <class T, bool kBlurs>
__global__ void __launch_bounds__(kThreads) paint_kernel(NG_JOB PaintJob job) {
  begin_kernel();
  const ops::Collage& collage = job.collages[blockIdx.z];
  const int left = static_cast<int>(blockIdx.x) * kSide;
  const int top = static_cast<int>(blockIdx.y) * kSide;
  const int x = left + thread_index() % kWarp;
  const auto row_of = [&](int k) { return top + k * kWarps + thread_index() / kWarp; };
  uchar4 pixels[kOwnPixels] = {};
#pragma unroll 1
  for (int i = 0; i < collage.count; ++i) {
    const ops::Rectangle area = collage.patches[i].area;
    if (area.right <= left || area.left >= left + kSide || area.bottom <= top || area.top >= top + kSide) continue;
    const ops::Patch patch = collage.patches[i];
    const bool blurs = kBlurs && patch.blur.taps > 0;
    ops::Colour blurred[kOwnPixels];
    if (blurs) blur_tile(patch, left, top, blurred);
#pragma unroll
    for (int k = 0; k < kOwnPixels; ++k) {
      const int y = row_of(k);
      if (!area.holds(x, y)) continue;
      const ops::Colour colour = blurs && !patch.blur.spares(x, y) ? blurred[k] : ops::painted(patch, x, y);
      const auto finish = [&](int c, std::uint8_t before) -> std::uint8_t {
        if (c >= patch.picture.channels) return 0;
        const float noise = patch.noise.deviation > 0 ? ops::noise_at(patch, c, x, y) : 0;
        const std::uint8_t byte = ops::to_byte(colour.values[c] + noise);
        return collage.mixed && i > 0 ? ops::mean_of_bytes(before, byte) : byte;
      };
      pixels[k] = {finish(0, pixels[k].x), finish(1, pixels[k].y), finish(2, pixels[k].z), finish(3, pixels[k].w)};
    }
  }
  const Shape& shape = job.input.shape;
#pragma unroll
  for (int k = 0; k < kOwnPixels; ++k) {
    if (x < shape.width && row_of(k) < shape.height) write_pixel<T>(job.input, row_of(k) * shape.width + x, pixels[k]);
  }
}

}  // namespace

void launch_painting(const Stream& stream, const PaintJob& job) {
  const Shape& shape = job.input.shape;
  const bool blurs = job.most_taps > 0;
  const Grid grid{.blocks = dim3(ceil_div(shape.width, kSide), ceil_div(shape.height, kSide), job.images),
                  .threads = kThreads,
                  .shared_bytes = blurs ? blur_bytes(job.most_taps) : 0};
  with_training_type(job.type, [&](auto element) {
    using T = decltype(element);
    stream.launch(blurs ? paint_kernel<T, true> : paint_kernel<T, false>, grid, job);
  });
}

}  // namespace nightglass::cuda
