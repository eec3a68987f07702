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

// The last line cannot be decoded. Such pictures are listed to get an error, and not be passed over in silence.
constexpr std::array kImageExtensions{".jpg"sv,  ".jpeg"sv, ".jpe"sv,  ".jfif"sv, ".png"sv, ".bmp"sv,  ".dib"sv,
                                      ".ppm"sv,  ".pgm"sv,  ".pnm"sv,  ".webp"sv, ".tif"sv, ".tiff"sv,  //
                                      ".heic"sv, ".heif"sv, ".avif"sv, ".gif"sv,  ".jxl"sv, ".jp2"sv};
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

}  // namespace

std::vector<ListEntry> list_entries(const InputFile& file) {
  reject_other_kinds(file, FileKind::list);
  std::vector<ListEntry> entries;
  for_each_line(file, describe(FileKind::list), [&](const TextLine& line) {
    const std::string_view text = without_empty_cells(line.text);
    const bool is_comment = text.starts_with('#') && !has_extension(text, kImageExtensions);
    if (!text.empty() && !is_comment) entries.push_back({std::string(without_empty_cells(line.stored)), line.number});
  });
  return entries;
}

std::vector<ListEntry> read_image_list(const fs::path& list) {
  const InputFile file = InputFile::open(list);
  std::vector<ListEntry> entries = list_entries(file);
  if (entries.empty()) fail<InputError>("{}: lists no images; expected one path on each line", file.name());
  return entries;
}

Paths find_entries(std::span<const ListEntry> entries, std::span<const fs::path> folders) {
  const FileFinder finder;
  Paths images(entries.size());
  std::ranges::transform(entries, images.begin(),
                         [&](const ListEntry& entry) { return finder.find(places_for(entry.written, folders)); });
  return images;
}

std::vector<fs::path> list_images(const fs::path& input) {
  return at_boundary([&] {
    std::error_code ignored;
    if (fs::is_directory(input, ignored)) return images_in_folder(input);
    if (!has_extension(input, kListExtensions)) return Paths{input};
    return find_entries(read_image_list(input), std::array{input.parent_path()});
  });
}

}  // namespace nightglass
