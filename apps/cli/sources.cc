#include "sources.h"

#include <algorithm>

#include "nightglass/error.h"
#include "nightglass/system.h"

namespace nightglass::embedded {
std::span<const std::byte> command_demo_picture();
}

namespace nightglass::cli {
namespace {

namespace fs = std::filesystem;

/// None if it is no folder, or cannot be read to its end.
std::vector<fs::path> videos_in(const fs::path& folder) {
  std::vector<fs::path> videos;
  std::error_code problem;
  for (fs::recursive_directory_iterator it(folder, problem), end; !problem && it != end; it.increment(problem)) {
    if (it->path().filename().string().starts_with('.')) {
      it.disable_recursion_pending();
    } else if (input_kind(it->path().string()) == InputKind::video_file) {
      videos.push_back(it->path());
    }
  }
  if (problem) videos.clear();
  std::ranges::sort(videos);
  return videos;
}

void add_listed(const std::string& input, std::vector<Source>& sources) {
  const std::vector<fs::path> videos = videos_in(input);
  try {
    for (const fs::path& path : list_images(input)) sources.push_back({path, input_kind(path.string())});
  } catch (const InputError&) {
    if (videos.empty()) sources.push_back({.path = input, .failure = std::current_exception()});
  }
  for (const fs::path& path : videos) sources.push_back({path, InputKind::video_file});
}

}  // namespace

Image Source::read(const ReadOptions& options) const {
  if (failure) std::rethrow_exception(failure);
  return embedded ? Image::decode(embedded::command_demo_picture()) : Image::read(path, options);
}

std::vector<Source> list_sources(const Inputs& inputs, const ModelChoice& model) {
  if (inputs.paths.empty()) {
    if (model.path == "demo") return {{.path = "demo.jpg", .embedded = true}};
    throw ArgumentError("expected an image, a video, a folder or a list file after the model");
  }
  std::vector<Source> sources;
  for (const std::string& input : inputs.paths) {
    if (const InputKind kind = input_kind(input); kind != InputKind::other) {
      sources.push_back({input, kind});
    } else {
      add_listed(input, sources);
    }
  }
  return sources;
}

}  // namespace nightglass::cli
