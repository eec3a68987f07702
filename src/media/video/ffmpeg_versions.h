#pragma once

#include "media/video/video.h"

namespace nightglass::video {

/// FFmpeg's structures differ between its major versions. So the files that see them are compiled once for each set of
/// headers, into the namespace that NIGHTGLASS_FFMPEG names, and the rest of the library calls them through this.
struct FfmpegVersion {
  int major;
  /// Returns the full version. Throws std::runtime_error with the reason. The others may be called only after it.
  const char* (*load)();
  decltype(video::open_source)* open_source;
  decltype(video::probe)* probe;
  decltype(video::common_decoders)* common_decoders;
  decltype(video::open_encoder)* open_encoder;
};

}  // namespace nightglass::video
