// Pictures such as frames/0001.jpg, read as a video by the pattern frames/%04d.jpg.

#include <algorithm>
#include <charconv>
#include <map>

#include "base/address.h"
#include "base/errors.h"
#include "media/raster.h"
#include "media/video/video.h"

namespace nightglass::video {
namespace {

namespace fs = std::filesystem;

/// A file's name with %d or %04d in it.
struct Pattern {
  std::string prefix;
  int digits = 0;
  std::string suffix;

  static std::optional<Pattern> parse(const std::string& name) {
    const std::size_t start = name.rfind('%');
    const std::size_t end = start == name.npos ? start : name.find_first_not_of("0123456789", start + 1);
    if (end == name.npos || name[end] != 'd' || end - start > 3) return std::nullopt;
    Pattern pattern{.prefix = name.substr(0, start), .suffix = name.substr(end + 1)};
    std::from_chars(&name[start + 1], &name[end], pattern.digits);
    return pattern;
  }

  std::string name_of(std::uint64_t number) const { return fmt::format("{}{:0{}}{}", prefix, number, digits, suffix); }

  std::optional<std::uint64_t> number_of(const std::string& name) const {
    std::uint64_t number = 0;
    // The suffix may start with a digit too.
    if (name.size() <= prefix.size() + suffix.size()) return std::nullopt;
    std::from_chars(&name[prefix.size()], &name[name.size() - suffix.size()], number);
    return name == name_of(number) ? std::optional(number) : std::nullopt;
  }
};

class NumberedFrames final : public Source {
 public:
  NumberedFrames(const fs::path& source, const Pattern& pattern, const VideoOptions& options)
      : reading_{.ignore_exif = options.ignore_rotation} {
    const fs::path folder = source.parent_path();
    std::error_code problem;
    for (fs::directory_iterator it(folder / ".", problem), end; !problem && it != end; it.increment(problem)) {
      const fs::path name = it->path().filename();
      if (const auto number = pattern.number_of(name.string())) protect(files_[*number] = folder / name);
    }
    if (problem || files_.empty()) {
      fail<InputError>("{}: is a pattern for numbered frames such as {}, but {}", source.string(), pattern.name_of(1),
                       problem ? "its folder cannot be read: " + problem.message() : "no file has such a name");
    }
    const Image first = Image::read(files_.begin()->second, reading_);
    info_ = {source.string(), {first.width(), first.height()}, kDefaultFrameRate, std::ssize(files_)};

    const auto gap = std::ranges::adjacent_find(files_, [](auto& a, auto& b) { return a.first + 1 != b.first; });
    if (gap == files_.end()) return;
    options.notice(fmt::format("{}: has a gap: {} of its numbers have no file, the first being {}", info_.name,
                               files_.rbegin()->first - files_.begin()->first + 1 - files_.size(),
                               pattern.name_of(gap->first + 1)));
  }

  const VideoInfo& info() const override { return info_; }

  std::optional<DecodedFrame> next() override {
    if (files_.empty() || stop_token().stop_requested()) return std::nullopt;
    const std::int64_t index = count_++;
    fs::path file = std::move(files_.extract(files_.begin()).mapped());
    return DecodedFrame{.size = info_.size,
                        .to_rgb = [file = std::move(file), reading = reading_](
                                      const PixelDemand& /*demand*/) { return read_rgb8(file, reading); },
                        .index = index,
                        .time = static_cast<double>(index) / info_.frame_rate};
  }

 private:
  static Image read_rgb8(const fs::path& file, const ReadOptions& options) {
    const Image image = Image::read(file, options);
    return image.view().channels == 3 && image.view().sample == Sample::uint8 ? image : to_rgb8(image).finish();
  }

  ReadOptions reading_;
  std::map<std::uint64_t, fs::path> files_;  // those still to come
  VideoInfo info_;
  std::int64_t count_ = 0;
};

}  // namespace

bool is_frame_pattern(const std::string& source) {
  std::error_code ignored;
  return !is_address(source) && Pattern::parse(fs::path(source).filename().string()) && !fs::exists(source, ignored);
}

std::unique_ptr<Source> open_numbered_frames(const fs::path& source, const VideoOptions& options) {
  return std::make_unique<NumberedFrames>(source, Pattern::parse(source.filename().string()).value(), options);
}

}  // namespace nightglass::video
