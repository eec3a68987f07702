#include "backend/cuda/kernels/layers.h"

#include <cfloat>

#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/blockwise.cuh"
#include "ops/head.h"

namespace nightglass::cuda {

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Activate>& job, const Column<T>& read, int y, int x) {
  return activate<T>(job.op.activation, read(job.input, y, x));
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Copy>& job, const Column<T>& read, int y, int x) {
  return read(job.input, y, x);
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Pool>& job, const Column<T>& read, int y, int x) {
  const ops::Span rows = ops::pool_span(job.op, y, job.op.stride.height, job.input.shape.height);
  const ops::Span columns = ops::pool_span(job.op, x, job.op.stride.width, job.input.shape.width);
  const bool is_max = job.op.kind == ops::Pool::Kind::max;
  const int width = max(columns.end - columns.begin, 0);
  const int count = max(rows.end - rows.begin, 0) * width;
  Block result = Block::all(is_max ? -FLT_MAX : 0);
  int row = rows.begin;
  int column = columns.begin;
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const Block value = read(job.input, row, column);
    result = is_max ? maximum(result, value) : result + value;
    const bool wraps = column + 1 == columns.end;
    row += wraps ? 1 : 0;
    column = wraps ? columns.begin : column + 1;
  }
  return is_max ? result : result * Block::all(1 / static_cast<float>(count));
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Add>& job, const Column<T>& read, int y, int x) {
  return activate<T>(job.op.activation, read(job.input, y, x) + read(job.other, y, x));
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Multiply>& job, const Column<T>& read, int y, int x) {
  const Shape& factors = job.input.shape;
  const Block factor = read(job.input, factors.height == 1 ? 0 : y, factors.width == 1 ? 0 : x);
  return activate<T>(job.op.activation, factor * read(job.other, y, x));
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Upsample>& job, const Column<T>& read, int y, int x) {
  return Block::all(job.op.scale) * read(job.input, y / job.op.stride, x / job.op.stride);
}

template <class T>
NG_DEVICE Block compute(const LayerJob<ops::Downsample>& job, const Column<T>& read, int y, int x) {
  const int stride = job.op.stride;
  Block sum{};
  for (int i = 0; i < stride; ++i) {
    for (int j = 0; j < stride; ++j) sum = sum + read(job.input, y * stride + i, x * stride + j);
  }
  return Block::all(job.op.scale) * sum;
}

namespace {

template <class Op>
void launch_blockwise(const Stream& stream, const Op& op, const LayerTensors& tensors) {
  if constexpr (OneOf<Op, ops::Pool, ops::Upsample, ops::Copy>) {
    if (tensors.type == ElementType::uint8) return launch_blocks<Byte>(stream, op, tensors);
  }
  with_element_type(tensors.type, [&](auto element) { launch_blocks<decltype(element)>(stream, op, tensors); });
}

constexpr int kWidePoolThreads = 512;
/// Of each pixel, for one thread block: a sector of the cache.
constexpr int kWidePoolChunks = 2;
/// Of shared memory, for each pixel.
constexpr int kWidePoolBytes = 2 * kWidePoolChunks * sizeof(uint4);

/// Of 16 bytes of T, which are never widened.
template <class T>
NG_DEVICE uint4 packed_maximum(const uint4& a, const uint4& b) {
  const auto larger = [](unsigned first, [[maybe_unused]] unsigned second) {
    if constexpr (!kHasType<T>) {
      return first;
    } else if constexpr (std::is_same_v<T, Byte>) {
      return __vmaxu4(first, second);
    } else if constexpr (std::is_same_v<T, float>) {
      return __float_as_uint(fmaxf(__uint_as_float(first), __uint_as_float(second)));
    } else {
      using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
      const Pair pair = __hmax2(reinterpret_cast<const Pair&>(first), reinterpret_cast<const Pair&>(second));
      return reinterpret_cast<const unsigned&>(pair);
    }
  };
  return {larger(a.x, b.x), larger(a.y, b.y), larger(a.z, b.z), larger(a.w, b.w)};
}

/// A wide maximum over a small map, which a thread block holds in shared memory: first along the rows, and then down
/// the columns.
template <class T>
__global__ void __launch_bounds__(kWidePoolThreads) wide_pool_kernel(NG_JOB LayerJob<ops::Pool> job) {
  extern __shared__ uint4 pool_storage[];
  const GroupScope scope(job.role);
  const Shape& shape = job.output.shape;
  const auto count = static_cast<int>(pixels(shape));
  const int chunk = thread_index() % kWidePoolChunks;
  const int channel = static_cast<int>((blockIdx.x * kWidePoolChunks + chunk) * sizeof(uint4) / sizeof(T));
  const auto for_each_pixel = [&](const auto& visit) {
    if (channel >= round_up(shape.channels, kBlock)) return;
    for (int pixel = thread_index() / kWidePoolChunks; pixel < count; pixel += kWidePoolThreads / kWidePoolChunks)
      visit(pixel, job.width.divide(pixel));
  };
  const auto largest = [&](const uint4* line, int step, ops::Span span) {
    uint4 result = line[span.begin * step];
#pragma unroll 4
    for (int i = span.begin + 1; i < span.end; ++i) result = packed_maximum<T>(result, line[i * step]);
    return result;
  };
  uint4* values = pool_storage + chunk * count;
  uint4* row_maxima = values + kWidePoolChunks * count;
  const auto image = static_cast<int>(blockIdx.y);

  for_each_pixel([&](int pixel, Divisor::Result /*place*/) {
    values[pixel] = *reinterpret_cast<const uint4*>(job.input.at<const T>(image, pixel, channel));
  });
  __syncthreads();
  for_each_pixel([&](int pixel, Divisor::Result place) {
    row_maxima[pixel] =
        largest(values + pixel - place.remainder, 1, ops::pool_span(job.op, place.remainder, 1, shape.width));
  });
  __syncthreads();
  for_each_pixel([&](int pixel, Divisor::Result place) {
    *reinterpret_cast<uint4*>(job.output.at<T>(image, pixel, channel)) =
        largest(row_maxima + place.remainder, shape.width, ops::pool_span(job.op, place.quotient, 1, shape.height));
  });
}

constexpr int kMostAverageThreads = kWarp * kWarp;

/// A thread block has one block of channels.
template <class T>
__global__ void __launch_bounds__(kMostAverageThreads) global_average_kernel(NG_JOB LayerTensors job) {
  __shared__ Block warp_sums[kWarp];
  const GroupScope scope(job.role);
  const Column<T> read{static_cast<int>(blockIdx.y), static_cast<int>(blockIdx.x) * kBlock};
  const auto count = static_cast<int>(pixels(job.input.shape));
  const auto threads = static_cast<int>(blockDim.x);
  const auto over_warp = [](const Block& block) { return Block::of([&](int i) { return sum_over_warp(block[i]); }); };
  Block sum{};
#pragma unroll 4
  for (int pixel = thread_index(); pixel < count; pixel += threads) sum = sum + read(job.input, 0, pixel);
  sum = over_warp(sum);
  if (thread_index() % kWarp == 0) warp_sums[thread_index() / kWarp] = sum;
  __syncthreads();
  if (thread_index() >= kWarp) return;
  sum = over_warp(thread_index() < threads / kWarp ? warp_sums[thread_index()] : Block{});
  if (thread_index() == 0)
    write<T>(job.output, read.image, 0, read.channel, sum * Block::all(1 / static_cast<float>(count)));
}

constexpr int kLongestBox = 8;

struct OutputJob : LayerTensors {
  int pixels;
  Divisor lines;  ///< Of a pixel. A line is a block of channels for each warp.
  Divisor fields{};
  ops::FieldRule rules[kLongestBox + 1]{};  ///< The last serves every later field.
};

constexpr int kOutputWarps = kLayerThreads / kWarp;

/// The threads of a warp have neighbouring pixels, so that the writes are whole. The warps have neighbouring blocks of
/// channels, so that between them they read whole cache lines.
template <class T>
__global__ void __launch_bounds__(kLayerThreads) output_kernel(NG_JOB OutputJob job) {
  const auto [run, line] = job.lines.divide(static_cast<int>(blockIdx.x));
  const int pixel = run * kWarp + thread_index() % kWarp;
  const Column<T> read{static_cast<int>(blockIdx.y), (line * kOutputWarps + thread_index() / kWarp) * kBlock};
  const int channels = pixel < job.pixels ? job.input.shape.channels - read.channel : 0;
  float* first =
      static_cast<float*>(job.output.data) + read.image * job.output.image_stride + (read.channel * job.pixels + pixel);
  // These reads of the job miss the cache, so they are made while the kernel in front still runs.
  ops::FieldRule rules[kBlock];
#pragma unroll
  for (int i = 0; i < kBlock; ++i) {
    rules[i] = job.rules[min(job.fields.divide(read.channel + i).remainder, kLongestBox)];
    asm volatile("" : "+f"(rules[i].scale), "+f"(rules[i].shift));
  }
  const GroupScope scope(job.role);
  if (channels <= 0) return;
  const Block values = read(job.input, 0, pixel);
#pragma unroll
  for (int i = 0; i < kBlock; ++i) {
    float value = values[i];
    if (rules[i].logistic) value = std::is_same_v<T, float> ? ops::logistic(value) : quick_logistic(value);
    if (i < channels) first[i * job.pixels] = value * rules[i].scale + rules[i].shift;
  }
}

}  // namespace

void launch_layer(const Stream& stream, const ops::Activate& op, const LayerTensors& tensors) {
  launch_blockwise(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Pool& op, const LayerTensors& tensors) {
  const Shape& shape = tensors.output.shape;
  const bool wide =
      op.kind == ops::Pool::Kind::max && op.size > 3 && op.stride == Size{1, 1} && shape == tensors.input.shape &&
      pixels(shape) * kWidePoolBytes <= static_cast<std::int64_t>(stream.gpu().capabilities().shared_bytes);
  if (!wide) return launch_blockwise(stream, op, tensors);
  constexpr std::size_t kBytes = kWidePoolChunks * sizeof(uint4);
  const std::size_t pixel_bytes = round_up(shape.channels, kBlock) * element_bytes(tensors.type);
  const Grid grid{.blocks = dim3(ceil_div(pixel_bytes, kBytes), tensors.batch),
                  .threads = kWidePoolThreads,
                  .shared_bytes = static_cast<std::size_t>(pixels(shape)) * kWidePoolBytes};
  const auto launch = [&](auto element) {
    stream.launch(wide_pool_kernel<decltype(element)>, grid, job_for(op, tensors));
  };
  if (tensors.type == ElementType::uint8) return launch(Byte{});
  with_element_type(tensors.type, launch);
}

void launch_layer(const Stream& stream, const ops::GlobalAverage& /*op*/, const LayerTensors& tensors) {
  const auto warps = static_cast<int>(std::min<std::int64_t>(ceil_div(pixels(tensors.input.shape), 4 * kWarp), kWarp));
  const Grid grid{.blocks = dim3(output_blocks(tensors), tensors.batch), .threads = warps * kWarp};
  with_element_type(tensors.type,
                    [&](auto element) { stream.launch(global_average_kernel<decltype(element)>, grid, tensors); });
}

void launch_layer(const Stream& stream, const ops::Add& op, const LayerTensors& tensors) {
  launch_blockwise(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Multiply& op, const LayerTensors& tensors) {
  launch_blockwise(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Upsample& op, const LayerTensors& tensors) {
  launch_blockwise(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Downsample& op, const LayerTensors& tensors) {
  launch_blockwise(stream, op, tensors);
}

void launch_layer(const Stream& stream, const ops::Copy& op, const LayerTensors& tensors) {
  launch_blockwise(stream, op, tensors);
}

void launch_output(const Stream& stream, const ops::Head* head, const LayerTensors& tensors) {
  const Shape& shape = tensors.input.shape;
  OutputJob job{tensors, static_cast<int>(pixels(shape)), Divisor(ceil_div(shape.channels, kOutputWarps * kBlock))};
  if (head != nullptr) job.fields = Divisor(ops::slot_fields(*head));
  for (int field = 0; field <= kLongestBox; ++field) {
    job.rules[field] = head != nullptr ? ops::yolo_field_rule(*head, field) : ops::FieldRule{false, 1, 0};
  }
  const Grid grid{.blocks = dim3(ceil_div(job.pixels, kWarp) * job.lines.value(), tensors.batch),
                  .threads = kLayerThreads};
  with_element_type(tensors.type, [&](auto element) { stream.launch(output_kernel<decltype(element)>, grid, job); });
}

}  // namespace nightglass::cuda
