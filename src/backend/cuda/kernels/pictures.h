#pragma once

#include <span>

#include "backend/cuda/handles.h"
#include "ops/jpeg_tiles.h"
#include "ops/sampling.h"
#include "ops/yuv.h"

// The kernels before the resize: they decode, convert and check the pixels that it reads.
namespace nightglass::cuda {

/// A JPEG that is still in page-locked host memory. The kernel fetches it, which spares the host a call for each.
struct StagedJpeg {
  const void* staged;
  void* destination;
  std::size_t bytes;  ///< A multiple of 16.
  ops::JpegJob job;
  ops::JpegTiling tiling;
  bool* failed;  ///< In host memory. It is only ever set.
};

/// Decodes up to kImagesPerLaunch pictures.
void launch_decode(const Stream& stream, std::span<const StagedJpeg> pictures);

void launch_convert(const Stream& stream, const ops::YuvJob& job);

/// Gives the pixels of a grid 1, 2 or 4 channels, as `convert_channels` does.
struct ChannelConversion {
  ops::Pixels image;
  bool bgr;
  ops::PixelGrid grid;
  int channels;
  void* pixels;
};

void launch_convert(const Stream& stream, const ChannelConversion& job);

/// If the floats of an image are not all near the range 0 to 1, stores one of the others in `found`.
void launch_find_outlier(const Stream& stream, const ops::Pixels& image, float* found);

}  // namespace nightglass::cuda
