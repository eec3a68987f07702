#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/convolution.h"

namespace nightglass::cuda {

/// Rows of the product for each pixel of the output, as a power of two.
NG_PORTABLE int pool_shift(const ConvolutionJob& job) {
  return job.op.epilogue.pool ? 2 : 0;
}

/// A block of the output, whose pixels are counted through the whole batch.
struct Place {
  int image;
  int pixel;
  int filter;

  NG_DEVICE Place(const ConvolutionJob& job, int pixel_in_batch, int first_filter) : filter(first_filter) {
    const auto [quotient, remainder] = job.output_pixels.divide(pixel_in_batch);
    image = quotient;
    pixel = remainder;
  }

  template <class T>
  NG_DEVICE const T* in(const View& tensor) const {
    return tensor.at<const T>(image, pixel, filter);
  }
};

/// Activates `biased_sum(i)` for each of a pixel's rows, and pools them.
template <class T, class BiasedSum>
NG_DEVICE Block activate_and_pool(const ConvolutionJob& job, const BiasedSum& biased_sum) {
  Block result{};
#pragma unroll 1
  for (int i = 0; i < 1 << pool_shift(job); ++i) {
    const Block value = activate<T>(job.op.epilogue.activation, biased_sum(i));
    result = i == 0 ? value : maximum(result, value);
  }
  return result;
}

/// `residual` is read only if the epilogue has one.
template <class T>
NG_DEVICE void add_residual_and_write(const ConvolutionJob& job, const Place& place, Block block, const T* residual) {
  if (job.op.epilogue.residual) block = activate<T>(job.op.epilogue.after_residual, block + load(residual));
  write<T>(job.output, place.image, place.pixel, place.filter, block);
}

}  // namespace nightglass::cuda
