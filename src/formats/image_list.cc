#include "formats/image_list.h"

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

/// An entry that is nowhere gets its error when it is read.
Paths images_in_list(const fs::path& list) {
  Paths images;
  for (const ListEntry& entry : read_image_list(list)) {
    images.push_back(first_existing(places_for(entry.written, std::array{list.parent_path()})));
  }
  return images;
}

}  // namespace

std::vector<ListEntry> read_image_list(const fs::path& list) {
  const InputFile file = InputFile::open(list);
  reject_other_kinds(file, FileKind::list);
  std::vector<ListEntry> entries;
  int number = 0;
  for (std::string& line : read_lines(file, describe(FileKind::list))) {
    ++number;
    const bool is_comment = line.starts_with('#') && !has_extension(line, kImageExtensions);
    if (!line.empty() && !is_comment) entries.push_back({std::move(line), number});
  }
  if (entries.empty()) fail<InputError>("{}: lists no images; expected one path on each line", file.name());
  return entries;
}

Paths places_for(std::string_view written, std::span<const fs::path> folders) {
  const fs::path literal = unquote(written);
  const fs::path forward = replace_all(unquote(written), "\\", "/");
  Paths places;
  const auto add = [&](const fs::path& folder) {
    std::error_code ignored;
    fs::path place = folder / (literal != forward && fs::exists(folder / literal, ignored) ? literal : forward);
    if (std::ranges::count(places, place) == 0) places.push_back(std::move(place));
  };
  add({});
  std::ranges::for_each(folders, add);
  return places;
}

fs::path first_existing(std::span<const fs::path> places) {
  std::error_code ignored;
  const auto found = std::ranges::find_if(places, [&](const fs::path& place) { return fs::exists(place, ignored); });
  return found == places.end() ? places.front() : *found;
}

std::string list_places(std::span<const fs::path> places) {
  std::string text;
  for (const fs::path& place : places) {
    if (!text.empty()) text += &place == &places.back() ? " and " : ", ";
    text += place.string();
  }
  return text;
}

std::vector<fs::path> list_images(const fs::path& input) {
  return at_boundary([&] {
    std::error_code ignored;
    if (fs::is_directory(input, ignored)) return images_in_folder(input);
    return has_extension(input, kListExtensions) ? images_in_list(input) : Paths{input};
  });
}

}  // namespace nightglass
