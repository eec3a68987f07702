#include "backend/cuda/tensor_maps.h"

#include <array>

namespace nightglass::cuda {
namespace {

constexpr cuuint64_t kHalfBytes = 2;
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

}  // namespace

bool suits_hopper(const ops::Convolution& op, const Shape& input) {
  const bool whole_runs = op.size.width == 1 || ceil_div(input.channels / op.groups, kBlock) % (kStepChunks / 2) == 0;
  return whole_runs && !op.epilogue.pool && op.size.width == op.size.height && op.padding <= kMaxReach &&
         reach(op) <= kMaxReach && reach(op) < std::min(input.width, input.height) + 2 * op.padding &&
         std::max(op.stride.width, op.stride.height) <= kMaxStride;
}

int hopper_run_bytes(const ConvolutionJob& job) {
  // With one tap, the runs follow each other in the pixel, whatever their length.
  return job.op.size.width == 1 ? kStepBytes : job.order.run.value() * kChunkBytes;
}

CUtensorMap map_windows(const Gpu& gpu, const ConvolutionJob& job, int tile_rows) {
  const View& input = job.input;
  const std::array sizes{wide(input.shape.channels), wide(input.shape.width), wide(input.shape.height),
                         wide(job.rows / job.output_pixels.value())};
  const cuuint64_t pixel_bytes = input.pixel_stride * kHalfBytes;
  const std::array strides{pixel_bytes, pixel_bytes * input.shape.width, input.image_stride * kHalfBytes};
  // How far the first and the last window's corners lie from the image's.
  const std::array first{-job.op.padding, -job.op.padding};
  const std::array last{job.op.padding - reach(job.op), job.op.padding - reach(job.op)};
  const std::array steps{1U, narrow(job.op.stride.width), narrow(job.op.stride.height), 1U};
  const int run_bytes = hopper_run_bytes(job);
  CUtensorMap map{};
  gpu.check("describe a tensor", [&] {
    return as_runtime_code(gpu.driver().encode_windows(
        &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, sizes.size(), input.data, sizes.data(), strides.data(), first.data(),
        last.data(), run_bytes / kHalfBytes, tile_rows, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
        run_bytes == kStepBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
        CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  });
  return map;
}

CUtensorMap map_weights(const Gpu& gpu, const ConvolutionJob& job, int tile_columns) {
  const cuuint64_t filter_bytes = wide(job.order.steps()) * kStepBytes;
  const std::array sizes{filter_bytes / kHalfBytes, wide(job.op.groups) * job.group_filters};
  const std::array box{narrow(kStepBytes / kHalfBytes), narrow(tile_columns)};
  const std::array steps{1U, 1U};
  CUtensorMap map{};
  gpu.check("describe a tensor", [&] {
    return as_runtime_code(gpu.driver().encode_matrix(
        &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, sizes.size(), const_cast<void*>(job.weights), sizes.data(),
        &filter_bytes, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  });
  return map;
}

}  // namespace nightglass::cuda
