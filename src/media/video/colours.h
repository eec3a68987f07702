#pragma once

#include <memory>
#include <string>

#include "media/deferred_pixels.h"
#include "media/video/buffer_pool.h"
#include "media/video/ffmpeg.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {

/// A frame in host memory.
struct HostFrame {
  std::shared_ptr<const AVFrame> frame;
  std::shared_ptr<BufferPool> pool;  ///< For its RGB pixels.
};

/// As upright 8-bit RGB. See `DecodedFrame::to_rgb`. Errors call it `name`.
Image to_image(const std::string& name, const HostFrame& given, int orientation, const PixelDemand& demand);

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
