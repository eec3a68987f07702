// A dataset of COCO files: one for all images, or one for each split.

#include <algorithm>
#include <map>
#include <set>

#include "dataset/layout.h"
#include "formats/image_list.h"
#include "formats/names.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;
using CocoFiles = std::map<Part, CocoFile>;

/// By its own name, or else by its folders below `root`.
Part part_of_file(const fs::path& file, const fs::path& root) {
  const Part own = take_part_word(file.stem().string()).first;
  return own != kNoPart ? own : part_of_folder(file.parent_path().lexically_relative(root));
}

/// Roboflow lists the parent of all categories as one of them, and other tools a background.
bool is_no_class(const CocoCategory& category, const std::set<std::string>& parents) {
  const std::string plain = plain_name(category.name);
  return !category.has_boxes && (parents.contains(category.name) || plain == "background");
}

/// The categories of all files, by name, since each file may number them in its own way.
void gather_classes(CocoFiles& files, DatasetLayout& layout, Problems& problems) {
  const auto name_of = [](const CocoCategory& category) { return category.name.empty() ? category.id : category.name; };
  std::map<std::string, int> ids;
  bool is_named = false;
  for (auto& [part, coco] : files) {
    std::set<std::string> parents;
    for (const CocoCategory& category : coco.categories) {
      if (category.parent != category.name) parents.insert(category.parent);
    }
    parents.erase("");
    std::multimap<std::size_t, std::size_t> by_id;
    for (std::size_t i = 0; i < coco.categories.size(); ++i) by_id.emplace(coco.categories[i].rank, i);
    std::vector<int> classes(coco.categories.size(), kNoClass);
    for (const auto& [rank, place] : by_id) {
      const CocoCategory& category = coco.categories[place];
      is_named = is_named || !category.name.empty();
      if (is_no_class(category, parents)) continue;
      if (category.name.empty()) {
        problems.add(Severity::warning, "categories without a name, called by their id",
                     fmt::format("{}: category {}", coco.path.string(), category.id));
      }
      const auto [known, is_new] = ids.emplace(name_of(category), static_cast<int>(layout.names.size()));
      if (is_new) layout.names.push_back(known->first);
      classes[place] = known->second;
    }
    renumber_objects(coco, classes);
  }
  layout.classes = static_cast<int>(layout.names.size());
  if (!is_named) layout.names.clear();
}

/// Finds the images that COCO files name: where their names lead, or else anywhere below the dataset's folder.
class CocoImageFinder {
 public:
  CocoImageFinder(fs::path root, std::optional<Paths> images) : root_(std::move(root)), images_(std::move(images)) {}

  Listing listing_of(CocoFile coco, Part part, Problems& problems) {
    const fs::path folder = folder_of(coco.path);
    Listing listing{coco.path, {}, std::move(coco.images)};
    std::vector<std::string> sought;
    Paths missing;
    for (const CocoImage& image : listing.annotated) {
      const fs::path name = plain_path(image.file_name);
      const fs::path place = (folder / name).lexically_normal();
      listing.examples.push_back({.image = place, .label_file = coco.path});
      sought.push_back(name.generic_string());
      if (std::error_code ignored; !fs::is_regular_file(place, ignored)) missing.push_back(place);
    }
    if (missing.empty()) return listing;

    if (!index_) index_.emplace(root_, images_ ? std::move(*images_) : images_among(files_of_dataset(root_)));
    std::size_t found = 0;
    for (std::size_t i = 0; FileIndex::Found & one : index_->find(sought, part, folder)) {
      Example& example = listing.examples[i++];
      const bool is_in_place = is_there(example.image);
      found += is_in_place || !one.file.empty() ? 1 : 0;
      if (is_in_place || one.file.empty()) continue;
      if (!one.rival.empty()) {
        problems.add(Severity::error, "images that the annotations do not tell apart",
                     fmt::format("{}: {} may be {} or {}. Put the folder into file_name", coco.path.string(),
                                 excerpt(sought[i - 1]), one.file.string(), one.rival.string()));
      }
      example.image = std::move(one.file);
    }
    if (found > 0) return listing;
    const std::string message =
        fmt::format("{}: none of its {} is in or below {}, such as {}. Name a folder that holds both it and its images",
                    coco.path.string(), count_of(sought.size(), "image"), root_.string(), excerpt(sought[0]));
    problems.add(Severity::warning, "", message);
    return {};
  }

 private:
  fs::path root_;
  std::optional<Paths> images_;
  std::optional<FileIndex> index_;
};

DatasetLayout layout_of(const fs::path& source, CocoFiles files, CocoImageFinder finder, const DatasetRequest& request,
                        Problems& problems) {
  DatasetLayout layout{source, "coco"};
  find_names({}, request, layout, problems);
  if (layout.names.empty()) {
    gather_classes(files, layout, problems);
  } else {
    for (auto& [part, coco] : files) renumber_objects(coco, match_categories(coco, layout.names, problems));
  }
  // People often fetch the annotations of all splits, and the images of one.
  for (auto& [part, coco] : files) {
    layout.files.push_back(coco.path);
    Listing listing = finder.listing_of(std::move(coco), part, problems);
    if (listing.examples.empty()) continue;
    layout.splits[part == kNoPart ? kTrain : part].push_back(std::move(listing));
  }
  if (layout.is_empty()) fail<InputError>("{}: has annotations, and none of their images", source.string());
  return layout;
}

/// The folder above, also of "." and "..".
fs::path folder_above(const fs::path& folder) {
  const fs::path above = (folder / "..").lexically_normal();
  return above.has_filename() || !above.has_relative_path() ? above : above.parent_path();
}

}  // namespace

DatasetLayout coco_layout(const fs::path& file, const DatasetRequest& request, Problems& problems) {
  const fs::path folder = folder_of(file);
  std::error_code ignored;
  const std::string folder_name =
      lower_case(fs::weakly_canonical(fs::absolute(folder, ignored), ignored).filename().string());
  const auto [by_name, rest] = take_part_word(file.filename().string());
  const Part by_folder = part_called(folder_name);
  const bool is_inner = by_folder != kNoPart || folder_name.starts_with("ann") || folder_name.starts_with("label") ||
                        folder_name.starts_with("json");
  const fs::path root = is_inner ? folder_above(folder) : folder;

  CocoFiles files;
  files.emplace(by_name != kNoPart ? by_name : by_folder, read_coco(file, problems));
  const auto add = [&](Part part, const fs::path& other) {
    if (part == kNoPart || files.contains(part) || !is_there(other)) return;
    if (std::optional<CocoFile> coco = read_if_coco(other, problems)) files.emplace(part, std::move(*coco));
  };
  for (const fs::path& other : by_name != kNoPart ? files_in(folder) : Paths()) {
    if (const auto [part, other_rest] = take_part_word(other.filename().string()); other_rest == rest) add(part, other);
  }
  for (const fs::path& other : by_folder != kNoPart ? files_in(root) : Paths())
    add(part_called(other.filename().string()), other / file.filename());
  return layout_of(file, std::move(files), {root, std::nullopt}, request, problems);
}

std::optional<DatasetLayout> coco_layout(const fs::path& root, std::span<const fs::path> json_files,
                                         const Paths& images, const DatasetRequest& request, Problems& problems) {
  // COCO itself has captions and keypoints beside its instances.
  const auto is_instances = [](const fs::path& file) { return file.filename().string().starts_with("instances"); };
  const bool has_instances = std::ranges::any_of(json_files, is_instances);
  CocoFiles files;
  std::map<Part, Paths> by_part;
  for (const fs::path& file : json_files) {
    const std::string name = file.filename().string();
    const bool is_other_task = name.starts_with("captions") || name.starts_with("person_keypoints") ||
                               name.starts_with("stuff") || name.starts_with("panoptic");
    if ((has_instances && is_other_task) || !head_has_any(file, {"\"images\"", "\"annotations\"", "\"categories\""}))
      continue;
    std::optional<CocoFile> coco = read_if_coco(file, problems);
    if (!coco) continue;
    const Part part = part_of_file(file, root);
    by_part[part].push_back(file);
    files.try_emplace(part, std::move(*coco));
  }
  if (files.empty()) return std::nullopt;
  if (files.contains(kNoPart) && files.contains(kTrain) && files.size() > 2) {
    problems.note("{}: is not read, since there are files for the splits", list_choices(by_part[kNoPart]));
    files.erase(kNoPart);
    by_part.erase(kNoPart);
  }
  for (const auto& [part, paths] : by_part) {
    if (paths.size() == 1 && (part != kNoPart || by_part.size() == 1)) continue;
    Paths all = paths;
    if (all.size() == 1) all.push_back(by_part.begin()->second[0]);
    fail<InputError>("{}: has several COCO files that may be meant: {}. Name one of them in place of the folder",
                     root.string(), list_choices(all));
  }
  return layout_of(root, std::move(files), {root, images}, request, problems);
}

}  // namespace nightglass
