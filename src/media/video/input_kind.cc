// Tells videos, cameras and addresses from images, without FFmpeg.

#include <algorithm>
#include <array>

#include "base/address.h"
#include "base/errors.h"
#include "base/file.h"
#include "formats/text.h"
#include "media/codecs.h"
#include "nightglass/video.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

// Not ".ts", which is far more often a program's source.
constexpr std::array kVideoExtensions{".3gp"sv,  ".asf"sv,  ".avi"sv, ".flv"sv,   ".h264"sv, ".h265"sv, ".hevc"sv,
                                      ".m2ts"sv, ".m3u8"sv, ".m4v"sv, ".mjpeg"sv, ".mjpg"sv, ".mkv"sv,  ".mov"sv,
                                      ".mp4"sv,  ".mpeg"sv, ".mpg"sv, ".mts"sv,   ".mxf"sv,  ".ogv"sv,  ".webm"sv,
                                      ".wmv"sv,  ".y4m"sv,  ".264"sv, ".265"sv};

// Datasets have these by the hundred thousand, and opening each would hold up the start.
constexpr std::array kNeverVideo{".jpeg"sv, ".jpg"sv, ".json"sv, ".png"sv, ".txt"sv, ".xml"sv};

bool has_video_content(const fs::path& path) {
  constexpr std::size_t kPacketBytes = 188;  // of an MPEG transport stream, in which each starts with a 'G'
  std::vector<std::uint8_t> head;
  try {
    const InputFile file = InputFile::open(path);
    head.resize(std::min<std::uint64_t>(file.size(), 4 * kPacketBytes));
    file.read(0, std::as_writable_bytes(std::span(head)));
  } catch (const InputError&) {
    return false;  // whoever reads it next reports that
  }
  const auto starts_packet = [&](std::size_t number) { return has_text(head, number * kPacketBytes, "G"); };
  return starts_as_video(head) || std::ranges::all_of(std::array{0U, 1U, 2U, 3U}, starts_packet);
}

}  // namespace

InputKind input_kind(const std::string& input) {
  return at_boundary([&] {
    if (is_address(input)) return InputKind::address;
    const std::string extension = lower_case(fs::path(input).extension().string());
    if (std::ranges::count(kNeverVideo, extension) > 0) return InputKind::other;
    std::error_code ignored;
    const fs::file_status status = fs::status(input, ignored);
    const bool is_number = !input.empty() && input.size() <= 3 && input.find_first_not_of("0123456789") == input.npos;
    if ((is_number && !fs::exists(status)) || input.starts_with("/dev/video") || input.starts_with("/dev/v4l/")) {
      return InputKind::camera;
    }
    if (fs::is_directory(status)) return InputKind::other;
    const bool by_name = std::ranges::count(kVideoExtensions, extension) > 0;
    // What is read from a pipe is gone.
    return by_name || (fs::is_regular_file(status) && has_video_content(input)) ? InputKind::video_file
                                                                                : InputKind::other;
  });
}

std::string hide_passwords(std::string_view address) {
  return at_boundary([&] { return without_passwords(address); });
}

}  // namespace nightglass
