// Tells videos, cameras and addresses from images.

#include <algorithm>
#include <array>

#include "base/address.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/os_pipe.h"
#include "base/strings.h"
#include "media/codecs.h"
#include "media/video/video.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

// These are videos by their names, so that a missing or broken one gets a video's message. FFmpeg decides on the rest.
constexpr std::array kVideoExtensions{".264",  ".265",  ".3gp",  ".asf", ".avi",   ".dav",  ".flv",  ".h264", ".h265",
                                      ".hevc", ".m2ts", ".m3u8", ".m4v", ".mjpeg", ".mjpg", ".mkv",  ".mov",  ".mp4",
                                      ".mpd",  ".mpeg", ".mpg",  ".mts", ".mxf",   ".ogv",  ".webm", ".wmv",  ".y4m"};

// Datasets have these by the hundred thousand, and opening each would hold up the start.
constexpr std::array kNeverVideo{".bmp", ".csv", ".jpeg", ".jpg", ".json", ".npy", ".npz",  ".pgm",
                                 ".png", ".ppm", ".pt",   ".tif", ".tiff", ".txt", ".webp", ".xml"};

/// Enough for FFmpeg to find a stream behind a recorder's own header.
constexpr std::size_t kHeadBytes = 64 << 10;

std::string head_of_file(const fs::path& path) try {
  return InputFile::open(path).head(kHeadBytes);
} catch (const InputError&) {
  return {};  // whoever reads it next reports that
}

/// Only for a pipe that this process holds anyway. To open and close a named one would end its writer.
std::string head_of_pipe(const std::string& path) {
  if (path != "/dev/stdin" && !path.starts_with("/dev/fd/") && !path.starts_with("/proc/self/fd/")) return {};
  const os::Pipe pipe(path);
  pipe.wait(-1);
  return pipe.peek(kHeadBytes);
}

bool has_video_content(const std::string& path, const fs::file_status& status) {
  const bool is_pipe = fs::is_fifo(status);
  if (!is_pipe && !fs::is_regular_file(status)) return false;
  const std::string head = is_pipe ? head_of_pipe(path) : head_of_file(path);
  if (starts_as_video(head)) return true;
  // FFmpeg would show text as a film, and is slow to load for the sake of a JPEG or a PNG.
  const bool is_text = std::ranges::none_of(head, [](std::uint8_t byte) { return byte < '\t'; });
  if (is_text || head.starts_with("\xff\xd8") || head.starts_with("\x89PNG")) return false;
  return video::probe(path, head, is_pipe);
}

/// A sharing site's pages are known without asking its server.
bool is_web_page(std::string_view name) {
  constexpr std::array kSites{"youtube.com/", "youtu.be/", "vimeo.com/", "twitch.tv/"};
  if (name.starts_with("www.")) return true;
  for (const std::string_view start : {"http://", "https://", "www.", "m."}) {
    if (name.starts_with(start)) name.remove_prefix(start.size());
  }
  return std::ranges::any_of(kSites, [&](const char* site) { return name.starts_with(site); });
}

/// What a source is that other programs take for video and FFmpeg does not. Empty if it is none of those.
std::string_view foreign_source(const std::string& source) {
  const std::string name = lower_case(source);
  std::string_view what;
  if (name.find(" ! ") != name.npos) {
    what = "a GStreamer pipeline. Give the file, the camera's number or the address that it reads";
  } else if (name.starts_with("video=") || name.starts_with("@device")) {
    what = "a Windows (DirectShow) device name. Give the camera's number, such as 0";
  } else if (is_web_page(name)) {
    what = video::kWebPage;
  } else if (name.find('*') != name.npos && !is_address(name)) {
    what = "a glob pattern, which only a shell expands. Give the files or their folder, or numbered frames as %04d";
  }
  std::error_code ignored;
  return what.empty() || fs::exists(source, ignored) ? "" : what;
}

}  // namespace

bool video::is_camera(const std::string& source) {
  const bool is_number = !source.empty() && source.size() <= 3 && source.find_first_not_of("0123456789") == source.npos;
  std::error_code ignored;
  return (is_number && !fs::exists(source, ignored)) || source.starts_with("/dev/video") ||
         source.starts_with("/dev/v4l/");
}

void video::reject_foreign_source(const std::string& source) {
  const std::string_view what = foreign_source(source);
  if (!what.empty()) fail<InputError>("{}: is {}", without_passwords(source), what);
}

InputKind input_kind(const std::string& input) {
  return at_boundary([&] {
    if (is_address(input)) return InputKind::address;
    if (video::is_camera(input)) return InputKind::camera;
    if (video::is_frame_pattern(input) || !foreign_source(input).empty()) return InputKind::video_file;
    const std::string extension = lower_case(fs::path(input).extension().string());
    if (std::ranges::count(kNeverVideo, extension) > 0) return InputKind::other;
    std::error_code ignored;
    const fs::file_status status = fs::status(input, ignored);
    // TypeScript has that extension too, but does not come through a named pipe.
    const bool by_name =
        std::ranges::count(kVideoExtensions, extension) > 0 || (extension == ".ts" && fs::is_fifo(status));
    const bool is_video = !fs::is_directory(status) && (by_name || has_video_content(input, status));
    return is_video ? InputKind::video_file : InputKind::other;
  });
}

std::string hide_passwords(std::string_view address) {
  return at_boundary([&] { return without_passwords(address); });
}

}  // namespace nightglass
