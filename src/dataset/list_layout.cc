// A dataset of lists of images, which a .data file may name.

#include <algorithm>

#include "dataset/layout.h"
#include "dataset/locator.h"
#include "formats/image_list.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

/// Adds the lists beside `list` that are called like it, but for a split that the layout lacks.
void add_sibling_lists(const fs::path& list, std::span<const fs::path> folders, DatasetLayout& layout,
                       Problems& problems) {
  const auto [own, rest] = take_part_word(list.filename().string());
  if (own == kNoPart) return;
  for (const fs::path& file : files_in(folder_of(list))) {
    const auto [part, other_rest] = take_part_word(file.filename().string());
    if (part == kNoPart || part == own || other_rest != rest || layout.has(part)) continue;
    const auto is_used = [&](const std::vector<Listing>& listings) {
      return !listings.empty() && listings[0].path.filename() == file.filename();
    };
    if (std::ranges::any_of(layout.splits, is_used) || !head_has_any(file, {"."})) continue;
    layout.splits[part].push_back(listing_of(file, folders, problems));
  }
}

}  // namespace

Listing listing_of(const fs::path& path, std::span<const fs::path> folders, Problems& problems) {
  Listing listing{path};
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    for (fs::path& image : images_among(files_of_dataset(path))) listing.examples.push_back({std::move(image)});
    if (listing.examples.empty())
      fail<InputError>("{}: has no images; expected files such as .jpg or .png", path.string());
    attach_labels(listing.examples);
    return listing;
  }
  Paths bases{folder_of(path)};
  bases.insert(bases.end(), folders.begin(), folders.end());
  const FileFinder finder;
  bool said = false;
  for (const ListEntry& entry : read_image_list(path)) {
    Paths places = places_for(entry.written, bases);
    std::ranges::rotate(places, places.begin() + 1);  // the working folder last
    fs::path image = without_dots(finder.find(places));
    if (const auto moved = is_there(image) ? std::nullopt : find_moved(plain_path(entry.written), bases)) {
      image = *moved;
      if (!std::exchange(said, true)) {
        problems.note("{}:{}: {} is taken as {}, and others likewise", path.string(), entry.line,
                      as_utf8(entry.written), image.string());
      }
    }
    listing.examples.push_back({.image = std::move(image), .line = entry.line});
  }
  attach_labels(listing.examples);
  return listing;
}

DatasetLayout data_layout(const fs::path& file, const DatasetRequest& request, Problems& problems) {
  Problems of_lines;
  const DataFile data = DataFile::read(file, of_lines);
  if (data.has("labels") || data.has("difficult")) return {.source = file, .only_darknet_reads = true};
  problems.add(std::move(of_lines));

  DatasetLayout layout{
      .source = file, .format = "darknet", .classes = data.count("classes").value_or(0), .files = {file}};
  const Locator locator{folder_of(file)};
  const auto find = [&](const std::string& key) {
    const fs::path found = locator.find(data.text(key), file.string(), problems);
    return found.empty() ? data.file(key) : found;
  };
  if (data.has("names") && (request.options.names.empty() || request.own_names_win))
    take_names(find("names"), layout, problems);
  find_names(files_in(locator.folder), request, layout, problems);
  const std::array folders{locator.folder};
  if (data.has("train") || !data.has("valid")) {
    const fs::path list = data.has("train") ? find("train") : data.file("train");
    layout.splits[kTrain].push_back(listing_of(list, folders, problems));
  }
  if (data.has("valid")) {
    // CVAT names one, whether or not it has exported any.
    if (const fs::path list = locator.find(data.text("valid"), file.string(), problems); !list.empty()) {
      layout.splits[kValid].push_back(listing_of(list, folders, problems));
    } else {
      problems.warning("{}: there is no such file", data.cite("valid"));
    }
  }
  if (layout.has(kTrain)) add_sibling_lists(layout.splits[kTrain][0].path, folders, layout, problems);
  return layout;
}

DatasetLayout list_layout(const fs::path& file, const DatasetRequest& request, Problems& problems) {
  DatasetLayout layout{file, "darknet"};
  find_names(files_in(folder_of(file)), request, layout, problems);
  const Part part = take_part_word(file.filename().string()).first;
  layout.splits[part == kNoPart ? kTrain : part].push_back(listing_of(file, {}, problems));
  add_sibling_lists(file, {}, layout, problems);
  return layout;
}

}  // namespace nightglass
