#include <algorithm>
#include <array>

#include "base/errors.h"
#include "formats/file_kind.h"
#include "formats/text.h"
#include "nightglass/system.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using Paths = std::vector<fs::path>;

constexpr std::array kImageExtensions{".jpg"sv, ".jpeg"sv, ".jpe"sv, ".jfif"sv, ".png"sv, ".bmp"sv,
                                      ".ppm"sv, ".pgm"sv,  ".pnm"sv, ".webp"sv, ".tif"sv, ".tiff"sv};
constexpr std::array kListExtensions{".txt"sv, ".list"sv, ".lst"sv};

bool has_extension(const fs::path& path, std::span<const std::string_view> extensions) {
  return std::ranges::count(extensions, lower_case(path.extension().string())) > 0;
}

Paths images_in_folder(const fs::path& folder) {
  Paths images;
  try {
    for (fs::recursive_directory_iterator it(folder), end; it != end; ++it) {
      // Hidden files include the "._" twins that macOS leaves, which are no images.
      std::error_code ignored;
      if (it->path().filename().string().starts_with('.')) {
        it.disable_recursion_pending();
      } else if (has_extension(it->path(), kImageExtensions) && !it->is_directory(ignored)) {
        images.push_back(it->path());
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail<InputError>("{}: it or a folder in it cannot be read: {}", folder.string(), error.code().message());
  }
  if (images.empty()) {
    fail<InputError>("{}: there are no images in this folder or below it; expected files such as .jpg or .png",
                     folder.string());
  }
  std::ranges::sort(images);
  return images;
}

/// An entry that is nowhere stays as it was written, and gets its error when it is read.
fs::path locate(std::string_view entry, const fs::path& list_folder) {
  const fs::path written = unquote(entry);
  fs::path forward = replace_all(unquote(entry), "\\", "/");
  std::error_code ignored;
  for (const fs::path& place : {written, forward, list_folder / written, list_folder / forward}) {
    if (fs::exists(place, ignored)) return place;
  }
  return forward;
}

Paths images_in_list(const fs::path& list) {
  const InputFile file = InputFile::open(list);
  reject_other_kinds(file, FileKind::list);
  Paths images;
  for (const std::string& line : read_lines(file, describe(FileKind::list))) {
    const bool is_comment = line.starts_with('#') && !has_extension(line, kImageExtensions);
    if (!line.empty() && !is_comment) images.push_back(locate(line, list.parent_path()));
  }
  if (images.empty()) fail<InputError>("{}: lists no images; expected one path on each line", file.name());
  return images;
}

}  // namespace

std::vector<fs::path> list_images(const fs::path& input) {
  return at_boundary([&] {
    std::error_code ignored;
    if (fs::is_directory(input, ignored)) return images_in_folder(input);
    return has_extension(input, kListExtensions) ? images_in_list(input) : Paths{input};
  });
}

}  // namespace nightglass
