// Stands in for FFmpeg in a build without its headers.

#include "base/errors.h"
#include "media/video/video.h"

namespace nightglass {
namespace {

[[noreturn]] void fail_left_out() {
  throw Error(
      "this build has no video. Install FFmpeg's headers (on Debian: libavdevice-dev) and build again, with "
      "NIGHTGLASS_VIDEO on");
}

}  // namespace

std::string video_library() {
  fail_left_out();
}

std::vector<std::string> video::common_decoders() {
  return {};
}

bool video::probe(const std::string& /*path*/, std::string_view /*head*/, bool /*is_pipe*/) {
  return false;
}

std::unique_ptr<video::Source> video::open_source(const std::string& /*source*/, const VideoOptions& /*options*/) {
  fail_left_out();
}

std::unique_ptr<video::Encoder> video::open_encoder(const std::filesystem::path& /*path*/, Size /*size*/,
                                                    double /*frame_rate*/, const std::string& /*comment*/) {
  fail_left_out();
}

}  // namespace nightglass
