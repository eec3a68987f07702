#include "drawn_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "console.h"

namespace nightglass::cli {
namespace {

namespace fs = std::filesystem;

/// Equal for two paths that may be one file: through links, or on a file system that ignores case.
std::string identity(const fs::path& path) {
  std::error_code problem;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, problem), problem);
  return lower_case((problem ? path : resolved).string());
}

/// The input's own, if that format can be written.
std::string extension_for(const Source& source) {
  // Matroska stays playable if the process is killed.
  if (source.is_stream()) return ".mkv";
  const std::string own = source.path.extension().string();
  const auto is_one_of = [lower = lower_case(own)](std::initializer_list<std::string_view> writable) {
    return std::ranges::count(writable, lower) > 0;
  };
  if (source.is_image()) return is_one_of({".jpg", ".jpeg", ".png", ".webp", ".ppm"}) ? own : ".png";
  return is_one_of({".mp4", ".mov", ".mkv", ".webm", ".avi"}) ? own : ".mp4";
}

/// No part of an address is used, since any may be a secret.
std::string stem_for(const Source& source) {
  if (source.is_stream()) return source.kind == InputKind::camera ? "camera" : "stream";
  return source.path.stem().empty() ? "image" : source.path.stem().string();
}

}  // namespace

void name_drawn_files(std::span<Source> sources, const fs::path& folder) {
  std::unordered_set<std::string> taken;
  for (const Source& source : sources) taken.insert(identity(source.path));

  std::unordered_map<std::string, int> last_numbers;
  for (Source& source : sources) {
    const std::string stem = stem_for(source);
    const std::string extension = extension_for(source);
    int& number = last_numbers[stem + extension];
    // A camera's earlier recording cannot be made again.
    std::error_code ignored;
    do {
      source.drawn = folder / (++number == 1 ? stem + extension : fmt::format("{}-{}{}", stem, number, extension));
    } while (!taken.insert(identity(source.drawn)).second || (source.is_stream() && fs::exists(source.drawn, ignored)));
  }
}

}  // namespace nightglass::cli
