#include "backend/cuda/kernels/stem.h"

#include "backend/cuda/kernels/hopper_job.h"
#include "backend/cuda/kernels/mma.cuh"
#include "backend/cuda/tensor_maps.h"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "backend/cuda/kernels/hopper_epilogue.cuh"
#endif

namespace nightglass::cuda {
namespace {

constexpr int kWarpGroups = 2;
constexpr int kResidentBlocks = 2;

// A patch of the second layer reads a square of the first one's output. In each row of that square the even columns
// come first, so that the windows of a line are consecutive pixels in spite of the stride.
constexpr int kSide = 2 * kPatchSide + 1;
constexpr int kPixelBytes = kStemChannels * sizeof(__half);
constexpr int kSquareBytes = round_up(round_up(kSide * kSide, 16) * kPixelBytes, 1024);
constexpr int kWeightStepBytes = kStemFilters * kStepBytes;
constexpr int kWeightSteps = ceil_div(9 * kPixelBytes, kStepBytes);

/// The pixels of the image that such a square reads, from an even column on. A window is read four pixels wide.
NG_PORTABLE constexpr Size image_square(int stride) {
  return {round_up(stride * kSide + 3, 2), stride * (kSide - 1) + 3};
}

NG_PORTABLE constexpr int image_bytes(int stride) {
  return image_square(stride).width * image_square(stride).height * static_cast<int>(sizeof(uint2));
}

// Shared memory has the second layer's weights, and then for each warp group a square, its image and a barrier,
// and last the second layer's bias and the barrier for its weights.
constexpr int kImageOffset = kSquareBytes;
constexpr int kBarrierOffset = kImageOffset + image_bytes(2);
constexpr int kGroupBytes = round_up(kBarrierOffset + 16, 1024);
constexpr int kConstantOffset = kWeightSteps * kWeightStepBytes + kWarpGroups * kGroupBytes;
constexpr int kSharedBytes = kConstantOffset + 2 * kStemFilters * sizeof(float) + sizeof(std::uint64_t);

struct StemJob {
  HopperJob second;
  const uint2* weights;
  const float* bias;
  ops::Activation activation;
};

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

/// A warp's part of it. Each row of the window is one mma, in which each lane of a quad brings one pixel.
template <int kStride>
class FirstLayer {
 public:
  /// The filters are dealt out so that each lane ends up with a block of them.
  NG_DEVICE FirstLayer(const StemJob& job, int warp)
      : job_(job), warp_(warp), bias_(load(job.bias + lane() % 4 * kBlock)) {
    constexpr int kFilterTaps = kStepBytes / sizeof(uint2);
#pragma unroll
    for (int i = 0; i < 3 * kFragments; ++i) {
      const int filter = lane() / 8 * kBlock + 2 * (i % kFragments) + lane() / 4 % 2;
      const int tap = i / kFragments * 3 + lane() % 4;
      weights_[i / kFragments][i % kFragments] = lane() % 4 < 3 ? job.weights[filter * kFilterTaps + tap] : uint2{};
    }
#pragma unroll
    for (int i = 0; i < 2 * kTurns; ++i) {
      const auto [y, x] = pixel_at(min(place_of(i), kSide * kSide - 1));
      windows_[i] = (y * image_square(kStride).width + x + 1) * kStride - 1 + lane() % 4;
      asm volatile("" : "+r"(windows_[i]));
    }
  }

  /// Fills the square whose first pixel is at `corner` of this layer's output. What lies outside that is zero.
  NG_DEVICE void fill(std::byte* square, const Window& corner) const {
    std::byte* first = square + place_of(0) * kPixelBytes + (lane() % 4 ^ lane() / 8) * kChunkBytes;
    const auto* image = reinterpret_cast<const uint2*>(square + kImageOffset);
    if (job_.activation == ops::Activation::mish) {
      fill_with(first, image, [](float v) { return quick_mish(v); });
    } else if (job_.activation == ops::Activation::swish) {
      fill_with(first, image, [](float v) { return quick_swish(v); });
    } else {
      fill_with(first, image, [](float v) { return fmaxf(v, 0.1F * v); });
    }
    const Shape& shape = job_.second.input.shape;
    if (is_inside(shape, corner.top, corner.left) && is_inside(shape, corner.top + kSide - 1, corner.left + kSide - 1))
      return;
#pragma unroll 1
    for (int i = 0; i < 2 * kTurns && place_of(i) < kSide * kSide; ++i) {
      const auto [y, x] = pixel_at(place_of(i));
      if (!is_inside(shape, corner.top + y, corner.left + x))
        *reinterpret_cast<uint4*>(first + (place_of(i) - place_of(0)) * kPixelBytes) = {};
    }
  }

 private:
  static constexpr int kFragments = kStemChannels / 8;
  /// In each, the warp group does a strip.
  static constexpr int kTurns = ceil_div(kSide * kSide, kStripRows);

  struct Pixel {
    int y;
    int x;
  };

  static NG_DEVICE int lane() { return thread_index() % kWarp; }
  /// In the square, of this thread's rows.
  NG_DEVICE int place_of(int row) const { return row / 2 * kStripRows + row % 2 * 8 + 16 * warp_ + lane() / 4; }

  static NG_DEVICE Pixel pixel_at(int place) {
    const int twice = 2 * (place % kSide);
    return {place / kSide, twice < kSide ? twice : twice - kSide};
  }

  template <class Function>
  NG_DEVICE void fill_with(std::byte* first, const uint2* image, const Function& activation) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn + 1 == kTurns && turn * kStripRows + 16 * warp_ >= kSide * kSide) break;
      Block blocks[2];
      sum({image + windows_[2 * turn], image + windows_[2 * turn + 1]}, blocks);
      replace_each(blocks, activation);
#pragma unroll
      for (int k = 0; k < 2; ++k)
        store(reinterpret_cast<__half*>(first + (turn * kStripRows + 8 * k) * kPixelBytes), blocks[k]);
    }
  }

  NG_DEVICE void sum(const uint2* const (&windows)[2], Block (&blocks)[2]) const {
    constexpr int kWidth = image_square(kStride).width;
    float sums[kFragments][4];
#pragma unroll
    for (int i = 0; i < kBlock; ++i) sums[i / 2][i % 2] = sums[i / 2][2 + i % 2] = bias_[i];
#pragma unroll
    for (int row = 0; row < 3; ++row) {
      const uint2 upper = windows[0][row * kWidth];
      const uint2 lower = windows[1][row * kWidth];
#pragma unroll
      for (int j = 0; j < kFragments; ++j)
        multiply_fragments<__half>(sums[j], make_uint4(upper.x, lower.x, upper.y, lower.y), weights_[row][j]);
    }
    blocks[0] = Block::of([&](int i) { return sums[i / 2][i % 2]; });
    blocks[1] = Block::of([&](int i) { return sums[i / 2][2 + i % 2]; });
  }

  const StemJob& job_;
  int warp_;
  Block bias_;
  int windows_[2 * kTurns];
  uint2 weights_[3][kFragments];
};

NG_DEVICE void multiply_square(WarpGroupSums<__half, kStemFilters>& sums, unsigned origin, unsigned square) {
  // Computed anew each time, since all the descriptors would not fit in registers.
  const unsigned inputs = kept(square / kChunkBytes);
  const unsigned weights = kept(origin / kChunkBytes);
  start_multiplying([&] {
#pragma unroll
    for (int slice = 0; slice < 18; ++slice) {
      const int tap = slice / 2;
      const int pixel = tap / 3 * kSide + (tap % 3 == 1 ? kPatchSide + 1 : tap % 3 / 2);
      sums.add(
          matrix_at(matrix_form(kPixelBytes, 2 * kSide), inputs + pixel * kPixelBytes / kChunkBytes + slice % 2 * 2),
          matrix_at(matrix_form(kStepBytes), weights + slice / 4 * kWeightStepBytes / kChunkBytes + slice % 4 * 2));
    }
  });
  await_multiplying<0>();
  sums.pin();
}

template <int kStride>
NG_DEVICE void run_stem(const StemJob& stem) {
  using SecondLayer = HopperTile<__half, kStripRows, kStemFilters>;
  const HopperJob& job = stem.second;
  const BlockShare share(job);
  const unsigned origin = kept(shared_origin());
  const int warp = kept(thread_index() / kWarp);
  const int warp_group = warp >> 2;
  const int offset = kWeightSteps * kWeightStepBytes + warp_group * kGroupBytes;
  const Barrier has_image{origin + offset + kBarrierOffset};
  const Barrier has_weights{origin + kSharedBytes - 8};
  const bool copies = (warp & 3) == 0 && is_elected();
  if (copies) has_image.initialize(1);
  if (copies && warp == 0) has_weights.initialize(1);
  SecondLayer::stage_constants(job, thread_index(), SecondLayer::fetch_constants(job, share, thread_index()));
  publish_barriers();
  __syncthreads();
  if (copies && warp == 0) {
    has_weights.arrive_expecting(kWeightSteps * kWeightStepBytes);
    for (int step = 0; step < kWeightSteps; ++step)
      copy_weights(origin + step * kWeightStepBytes, job.weight_map, step, 0, has_weights);
  }
  const FirstLayer<kStride> first_layer(stem, warp & 3);
  await_inputs();
  if (copies && warp != 0) prepare_next_kernel(job);

  const auto corner_of = [&](int tile) {
    const Window patch = patch_at(job, tile);
    return Window{patch.image, 2 * patch.top - 1, 2 * patch.left - 1};
  };
  const auto fetch_image = [&](int tile) {
    if (!copies || tile < 0 || tile >= job.tiles) return;
    const Window corner = corner_of(tile);
    has_image.arrive_expecting(image_bytes(kStride));
    copy_patch(origin + offset + kImageOffset, job.input_map, {corner.image, 0, corner.top * kStride - 1},
               (corner.left - 1) * kStride, has_image);
  };
  const auto synchronize_group = [&] { asm volatile("bar.sync %0, 128;" ::"r"(1 + warp_group) : "memory"); };
  const int tile_step = (job.backwards ? -kWarpGroups : kWarpGroups) * job.tiling.row_blocks;
  int turn = 0;
  share.for_each_tile(job, warp_group, [&](int index) {
    if (turn == 0) fetch_image(index);
    synchronize_group();
    has_image.await(turn++ % 2);
    first_layer.fill(shared_memory() + offset, corner_of(index));
    publish_shared_memory();
    synchronize_group();
    fetch_image(index + tile_step);
    SecondLayer tile(job, share, origin, warp & 3, index);
    has_weights.await(0);
    multiply_square(tile.sums[0], origin, origin + offset);
    tile.write_plainly();
  });
}

#else

template <int kStride>
NG_DEVICE void run_stem(const StemJob& /*stem*/) {
  __trap();  // `marker_kernel` has told the host not to come here.
}

#endif

template <int kStride>
__global__ void __launch_bounds__(kWarpGroups* kGroupThreads, kResidentBlocks) stem_kernel(NG_JOB StemJob stem) {
  run_stem<kStride>(stem);
}

}  // namespace

void launch_stem(const Stream& stream, const ConvolutionJob& first, const HopperConvolution& second) {
  const Gpu& gpu = stream.gpu();
  const int tiles = Strips(second, Gather::patches).count;
  const HopperTiling tiling{
      .tile = {kStripRows, kStemFilters},
      .gather = Gather::patches,
      .warp_groups = kWarpGroups,
      .row_blocks = std::min(ceil_div(tiles, kWarpGroups), kResidentBlocks * gpu.capabilities().multiprocessors)};
  StemJob stem{HopperJob(second, tiling, gpu.capabilities()), static_cast<const uint2*>(first.weights), first.bias,
               first.op.epilogue.activation};
  const int stride = first.op.stride.width;
  stem.second.constant_offset = kConstantOffset;
  stem.second.input_map = map_thin_input(gpu, first.input, second.batch, image_square(stride));
  stem.second.weight_map = map_weights(gpu, second, kStemFilters);
  stream.launch(stride == 1 ? stem_kernel<1> : stem_kernel<2>,
                {.blocks = dim3(1, 1, tiling.row_blocks),
                 .threads = kWarpGroups * kGroupThreads,
                 .shared_bytes = kSharedBytes,
                 .leaves_room = true},
                stem);
}

}  // namespace nightglass::cuda
