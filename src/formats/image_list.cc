#include "formats/image_list.h"

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "base/errors.h"
#include "formats/file_kind.h"
#include "formats/text.h"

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

}  // namespace

bool has_image_extension(const fs::path& path) {
  return has_extension(path, kImageExtensions);
}

bool has_list_extension(const fs::path& path) {
  return has_extension(path, kListExtensions);
}

std::vector<fs::path> files_below(const fs::path& root) try {
  // A link to a folder is followed last and once, and not at all if it leads to a folder above.
  std::set<fs::path> seen;
  for (fs::path above = fs::canonical(root); above.has_relative_path();) seen.insert(above = above.parent_path());
  std::vector<fs::path> files;
  for (std::deque<fs::path> folders{root}; !folders.empty();) {
    const fs::path folder = folders.front();
    folders.pop_front();
    if (!seen.insert(fs::canonical(folder)).second) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      std::error_code ignored;
      if (entry.path().filename().string().starts_with('.') || entry.is_other(ignored)) continue;
      if (entry.is_directory(ignored)) {
        folders.insert(entry.is_symlink() ? folders.end() : folders.begin(), entry.path());
      } else {
        files.push_back(entry.path());
      }
    }
  }
  std::ranges::sort(files);
  return files;
} catch (const fs::filesystem_error& error) {
  fail<InputError>("{}: cannot be read: {}", error.path1().string(), error.code().message());
}

std::vector<ListEntry> list_entries(const InputFile& file) {
  reject_other_kinds(file, FileKind::list);
  std::vector<ListEntry> entries;
  for_each_line(file, describe(FileKind::list), [&](const TextLine& line) {
    const std::string_view text = without_empty_cells(line.text);
    const bool is_comment = text.starts_with('#') && !has_image_extension(text);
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

}  // namespace nightglass
