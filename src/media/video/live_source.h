#pragma once

#include <memory>
#include <string>

#include "media/video/demuxer.h"
#include "media/video/video.h"

namespace nightglass::video {

/// Takes over a first connection to `source`, and waits for a frame.
std::unique_ptr<Source> follow_live(std::unique_ptr<Demuxer> connection, const std::string& source,
                                    const VideoOptions& options);

}  // namespace nightglass::video
