// Finds which of the versions of FFmpeg that this build knows is installed, and passes calls on to it.

#include "media/video/ffmpeg_versions.h"

#include <fmt/ranges.h>

#include <stdexcept>
#include <vector>

#include "base/errors.h"

namespace nightglass {
namespace video {

// NOLINTBEGIN(bugprone-macro-parentheses): it names a namespace
#define NIGHTGLASS_EACH(name) \
  namespace name {            \
  FfmpegVersion version();    \
  }
NIGHTGLASS_FFMPEG_VERSIONS
#undef NIGHTGLASS_EACH
#define NIGHTGLASS_EACH(name) name::version(),
// NOLINTEND(bugprone-macro-parentheses)

namespace {

FfmpegVersion load_any_version() {
  std::vector<int> majors;
  std::string reason;
  for (const FfmpegVersion& version : {NIGHTGLASS_FFMPEG_VERSIONS}) {
    try {
      version.load();
      return version;
    } catch (const std::runtime_error& error) {
      majors.push_back(version.major);
      // One that is absent fails at libavutil. One that is there but unfit has more to tell.
      if (reason.empty() || !std::string_view(error.what()).starts_with("libavutil.so")) reason = error.what();
    }
  }
  fail<Error>(
      "video needs FFmpeg, which cannot be loaded: {}. Install version {} (on Debian or Ubuntu: apt install ffmpeg), "
      "or "
      "build again with the one that you have",
      reason, fmt::join(majors, " or "));
}

#undef NIGHTGLASS_EACH

const FfmpegVersion& installed_version() {
  static const FfmpegVersion kVersion = load_any_version();
  return kVersion;
}

}  // namespace

std::unique_ptr<Source> open_source(const std::string& source, const VideoOptions& options) {
  reject_foreign_source(source);
  if (is_frame_pattern(source)) return open_numbered_frames(source, options);
  return installed_version().open_source(source, options);
}

bool probe(const std::string& path, std::string_view head, bool is_pipe) try {
  return installed_version().probe(path, head, is_pipe);
} catch (const Error&) {
  return false;
}

std::vector<std::string> common_decoders() {
  return installed_version().common_decoders();
}

std::unique_ptr<Encoder> open_encoder(const std::filesystem::path& path, Size size, double frame_rate,
                                      const std::string& comment) {
  return installed_version().open_encoder(path, size, frame_rate, comment);
}

}  // namespace video

std::string video_library() {
  return at_boundary([] { return fmt::format("FFmpeg {}", video::installed_version().load()); });
}

}  // namespace nightglass
