#include "backend/cuda/tensor_maps.h"

#include <algorithm>
#include <array>

namespace nightglass::cuda {
namespace {

// The engine's limits.
constexpr int kMaxReach = 127;
constexpr int kMaxStride = 8;

int reach(const ops::Convolution& op) {
  return (op.size.width - 1) * op.dilation;
}

cuuint64_t wide(std::int64_t value) {
  return static_cast<cuuint64_t>(value);
}

cuuint32_t narrow(int value) {
  return static_cast<cuuint32_t>(value);
}

cudaError_t as_runtime_code(CUresult code) {
  return code == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

int pixel_chunks(const ops::Convolution& op, const Shape& input, ElementType type) {
  return ceil_div(input.channels / op.groups * static_cast<int>(element_bytes(type)), kChunkBytes);
}

CUtensorMapSwizzle swizzle_for(int row_bytes) {
  if (row_bytes == kStepBytes) return CU_TENSOR_MAP_SWIZZLE_128B;
  return row_bytes == kStepBytes / 2 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

/// Of bytes, which it swizzles, or else of 64-bit words.
template <std::size_t kRank>
CUtensorMap map_boxes(const Gpu& gpu, const void* data, const std::array<cuuint64_t, kRank>& sizes,
                      const std::array<cuuint64_t, kRank - 1>& strides, const std::array<cuuint32_t, kRank>& box,
                      bool of_bytes = true) {
  std::array<cuuint32_t, kRank> steps{};
  steps.fill(1);
  CUtensorMap map{};
  gpu.check("describe a tensor", [&] {
    return as_runtime_code(gpu.driver().encode_matrix(
        &map, of_bytes ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT64, kRank, const_cast<void*>(data),
        sizes.data(), strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
        of_bytes ? swizzle_for(static_cast<int>(box[0])) : CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  });
  return map;
}

/// Bytes of a pixel, columns, rows and images.
struct Axes {
  std::array<cuuint64_t, 4> sizes{};
  std::array<cuuint64_t, 3> strides{};

  Axes(const View& tensor, ElementType type, int batch) {
    const cuuint64_t bytes = element_bytes(type);
    const cuuint64_t pixel_bytes = tensor.pixel_stride * bytes;
    sizes = {tensor.shape.channels * bytes, wide(tensor.shape.width), wide(tensor.shape.height), wide(batch)};
    strides = {pixel_bytes, pixel_bytes * tensor.shape.width, tensor.image_stride * bytes};
  }
};

}  // namespace

bool can_gather(const ops::Convolution& op, const Shape& input) {
  return op.size.width == op.size.height && op.padding <= kMaxReach && reach(op) <= kMaxReach &&
         reach(op) < std::min(input.width, input.height) + 2 * op.padding &&
         std::max(op.stride.width, op.stride.height) <= kMaxStride;
}

CUtensorMap map_pixels(const Gpu& gpu, const View& tensor, ElementType type, int batch, int run_bytes, Size box) {
  const Axes axes(tensor, type, batch);
  return map_boxes(gpu, tensor.data, axes.sizes, axes.strides,
                   {narrow(run_bytes), narrow(box.width), narrow(box.height), 1U});
}

CUtensorMap map_taps(const Gpu& gpu, const View& input, ElementType type, int batch, int run_bytes,
                     const ops::Convolution& op, int windows) {
  const Axes axes(input, type, batch);
  // How far the first and the last window's corners lie from the image's.
  const std::array first{-op.padding, -op.padding};
  const std::array last{op.padding - reach(op), op.padding - reach(op)};
  const std::array steps{1U, narrow(op.stride.width), narrow(op.stride.height), 1U};
  CUtensorMap map{};
  gpu.check("describe a tensor", [&] {
    return as_runtime_code(gpu.driver().encode_windows(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, axes.sizes.size(), input.data, axes.sizes.data(), axes.strides.data(),
        first.data(), last.data(), run_bytes, windows, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
        swizzle_for(run_bytes), CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  });
  return map;
}

bool suits_hopper(const ops::Convolution& op, const Shape& input, ElementType type) {
  const int chunks = pixel_chunks(op, input, type);
  const bool whole_runs = op.size.width == 1 || chunks % (kStepChunks / 2) == 0 || (chunks == 2 && op.groups == 1);
  const bool whole_panels = op.groups == 1 || op.filters / op.groups % kPanelColumns == 0;
  const ops::Activation last = op.epilogue.after_residual;
  const bool ends_simply =
      last == ops::Activation::linear || last == ops::Activation::leaky || last == ops::Activation::relu;
  return type != ElementType::float32 && ends_simply && whole_runs && whole_panels && can_gather(op, input);
}

bool suits_patches(const ops::Convolution& op, const Shape& input, ElementType type) {
  const int chunks = pixel_chunks(op, input, type);
  // Or else a step would take terms from two patches.
  const bool whole_steps = op.size.width == 1 || chunks % kStepChunks == 0 || chunks < kStepChunks;
  return suits_hopper(op, input, type) && whole_steps && op.stride == Size{1, 1} && op.dilation == 1 &&
         op.size.width * op.size.height <= kMaxPatchSteps;
}

bool suits_spans(const HopperConvolution& job) {
  // With longer rows, a span's border costs more than the patches that hang over the edge.
  constexpr int kWidest = 94;
  // The zeros make up to four times as many places as there are rows.
  return suits_patches(job.op, job.input.shape, job.type) && job.op.size.width == 3 && job.op.padding == 1 &&
         job.map.width <= kWidest && job.rows <= INT_MAX / 8;
}

CUtensorMap map_input(const Gpu& gpu, const HopperConvolution& job, const HopperTiling& tiling) {
  const Strips strips(job, tiling.gather);
  const int run_bytes = strips.run_bytes;
  if (tiling.gather == Gather::spans) {
    ops::Convolution padded = job.op;
    padded.size = {2, 2};  // whose windows begin at each place of the padded map
    return map_taps(gpu, job.input, job.type, job.batch, run_bytes, padded, strips.pixels);
  }
  if (tiling.gather == Gather::im2col)
    return map_taps(gpu, job.input, job.type, job.batch, run_bytes, job.op, tiling.tile.rows);
  const int side = kPatchSide + reach(job.op);
  return map_pixels(gpu, job.input, job.type, job.batch, run_bytes, {side, side});
}

CUtensorMap map_thin_input(const Gpu& gpu, const View& input, int batch, Size square) {
  const cuuint64_t row_bytes = input.shape.width * sizeof(std::uint64_t);
  const cuuint64_t image_bytes = row_bytes * input.shape.height;
  return map_boxes<4>(gpu, input.data, {wide(input.shape.width), wide(input.shape.height), 1, wide(batch)},
                      {row_bytes, image_bytes, image_bytes}, {narrow(square.width), narrow(square.height), 1, 1},
                      false);
}

CUtensorMap map_weights(const Gpu& gpu, const HopperConvolution& job, int tile_columns) {
  const cuuint64_t filter = wide(job.order.steps()) * kStepBytes;
  const cuuint64_t panels = ceil_div(job.op.groups * job.group_filters, kPanelColumns);
  // The columns of wgmma go through a pair, then the four threads of a quad, then the four fragments of a panel.
  return map_boxes<5>(gpu, job.weights, {filter, 2, 4, 4, panels},
                      {filter, kBlock * filter, 2 * filter, kPanelColumns * filter},
                      {kStepBytes, 2, 4, 4, narrow(tile_columns / kPanelColumns)});
}

}  // namespace nightglass::cuda
