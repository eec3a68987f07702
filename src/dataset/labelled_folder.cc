#include "dataset/labelled_folder.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "dataset/examples.h"
#include "formats/image_list.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

bool has_label_file(const Example& example) {
  return !example.label_file.empty();
}

/// The deepest folder that holds both.
fs::path common_folder(const fs::path& a, const fs::path& b) {
  fs::path common;
  const auto end = std::ranges::mismatch(a, b).in1;
  for (auto part = a.begin(); part != end; ++part) common /= *part;
  return common;
}

/// The split that `folder` itself is, if a folder for training lies beside it.
Part part_among_siblings(const fs::path& folder) {
  std::error_code ignored;
  fs::path real = fs::weakly_canonical(fs::absolute(folder, ignored), ignored);
  if (real.filename() == "images") real = real.parent_path();
  const auto is_train = [](const fs::path& other) { return part_called(other.filename().string()) == kTrain; };
  const Part part = part_called(real.filename().string());
  return part != kNoPart && std::ranges::any_of(files_in(real.parent_path()), is_train) ? part : kNoPart;
}

/// Pascal VOC's lists have the images' names without folder and extension, and some have a flag after each.
std::string listed_name(const ListEntry& entry) {
  std::string name = plain_path(entry.written).generic_string();
  const std::size_t blank = name.find_last_of(" \t");
  if (blank != name.npos && (name.substr(blank + 1) == "-1" || name.find("  ") == blank - 1)) name.resize(blank);
  return std::string(trim(name));
}

}  // namespace

LabelledFolder::LabelledFolder(fs::path root, const Paths& files, const Paths& images, bool voc_first)
    : root_(std::move(root)), files_(files) {
  for (const fs::path& image : images) unlabelled_[image.parent_path()].push_back({image});
  const auto sort_out = [&] {
    for (auto folder = unlabelled_.begin(); folder != unlabelled_.end();) {
      const auto own = folder++;
      if (std::ranges::any_of(own->second, has_label_file)) labelled_.insert(unlabelled_.extract(own));
    }
  };
  voc_first = voc_first && std::ranges::any_of(files, is_voc_file);
  for (auto& [folder, examples] : unlabelled_) attach_labels(examples, voc_first);
  sort_out();
  if (unlabelled_.empty()) return;
  find_labels_elsewhere(voc_first);
  sort_out();
}

/// Goes by the files' names alone, for folders such as img/ beside annots/.
void LabelledFolder::find_labels_elsewhere(bool voc_first) {
  std::set<fs::path> taken_folders;
  for (const auto& [folder, examples] : labelled_) {
    for (const Example& example : examples) {
      taken_folders.insert(example.label_file.parent_path());
      // Its labels of the other kind must not go to a mask of the same name.
      if (const auto other = is_voc_file(example.label_file) ? find_labels(example.image) : find_voc(example.image))
        taken_folders.insert(other->parent_path());
    }
  }
  for (const bool voc : {voc_first, !voc_first}) {
    Paths free;
    std::ranges::copy_if(files_, std::back_inserter(free), [&](const fs::path& file) {
      return extension_of(file) == (voc ? ".xml" : ".txt") && !taken_folders.contains(file.parent_path()) &&
             !is_names_file(file) && part_called(file.stem().string()) == kNoPart;
    });
    if (free.empty()) continue;
    const FileIndex index(root_, std::move(free));
    // All at once for each split, since a search costs as much as there are files.
    std::map<Part, std::vector<Example*>> by_part;
    for (auto& [folder, examples] : unlabelled_) {
      if (std::ranges::any_of(examples, has_label_file)) continue;
      for (Example& example : examples) by_part[part_of_folder(folder.lexically_relative(root_))].push_back(&example);
    }
    std::unordered_map<std::string, const Example*> owners;
    for (const auto& [part, examples] : by_part) {
      std::vector<std::string> names;
      for (const Example* example : examples)
        names.push_back(example->image.lexically_relative(root_).generic_string());
      for (std::size_t i = 0; FileIndex::Found & found : index.find(names, part, root_)) {
        Example& example = *examples[i++];
        const Part of_label = part_of_folder(found.file.parent_path().lexically_relative(root_));
        if (found.file.empty() || (of_label != kNoPart && part != kNoPart && of_label != part)) continue;
        const auto [owner, is_first] = owners.emplace(found.file.string(), &example);
        if (!found.rival.empty() || !is_first) {
          problems_.add(Severity::error, "label files that cannot be matched with one image",
                        is_first
                            ? fmt::format("{}: may have {} or {}. Put the right one beside it", example.image.string(),
                                          found.file.string(), found.rival.string())
                            : fmt::format("{}: may be for {} or {}. Put it beside the right one", found.file.string(),
                                          owner->second->image.string(), example.image.string()));
        }
        example.label_file = std::move(found.file);
      }
    }
  }
}

std::size_t LabelledFolder::count() const {
  std::size_t count = 0;
  for (const auto& [folder, examples] : labelled_) count += std::ranges::count_if(examples, has_label_file);
  return count;
}

bool LabelledFolder::is_voc() const {
  return !labelled_.empty() && std::ranges::any_of(labelled_.begin()->second, is_voc_file, &Example::label_file);
}

/// The lists of each split that lie nearest to the root. Pascal VOC has more for its other tasks, which are passed
/// over, and may have one for each year.
std::array<Paths, 3> LabelledFolder::find_lists() const {
  std::unordered_set<std::string> label_files;
  for (const auto& [folder, examples] : labelled_) {
    for (const Example& example : examples) {
      if (part_called(example.label_file.stem().string()) != kNoPart) label_files.insert(example.label_file.string());
    }
  }
  std::map<std::pair<std::ptrdiff_t, bool>, std::map<Part, std::map<fs::path, Paths>>> by_rank;
  for (const fs::path& file : files_) {
    const Part part = has_list_extension(file) ? part_called(file.stem().string()) : kNoPart;
    if (part == kNoPart || label_files.contains(file.string())) continue;
    // A label file whose image is gone has a class and then a fraction.
    if (std::error_code ignored; fs::file_size(file, ignored) <= 2 || head_has_any(file, {" 0."})) continue;
    const fs::path folder = file.parent_path();
    by_rank[{std::distance(file.begin(), file.end()), folder.filename() != "Main"}][part][folder].push_back(file);
  }
  std::array<Paths, 3> lists;
  if (by_rank.empty()) return lists;
  for (auto& [part, folders] : by_rank.begin()->second) {
    for (auto& [folder, files] : folders) {
      const auto is_longer = [](const fs::path& file) {
        return !take_part_word(file.stem().string()).second.empty() || lower_case(file.stem().string()) == "trainval";
      };
      if (!std::ranges::all_of(files, is_longer)) std::erase_if(files, is_longer);
      if (files.size() > 1) {
        fail<InputError>("{}: has several lists for {}: {}. Name the right ones in a data.yaml or a .data file",
                         root_.string(), part_name(part), list_choices(files));
      }
      lists[part].push_back(files[0]);
    }
  }
  return lists;
}

bool LabelledFolder::fill_from_lists(DatasetLayout& layout, Problems& problems) {
  const std::array<Paths, 3> lists = find_lists();
  if (lists[kTrain].empty() && lists[kValid].empty()) return false;
  std::unordered_map<std::string, const Example*> unlisted;
  Paths images;
  for (const auto& [folder, examples] : labelled_) {
    for (const Example& example : examples) unlisted.emplace(images.emplace_back(example.image).string(), &example);
  }
  const std::unordered_map<std::string, const Example*> known = unlisted;
  const FileIndex index(root_, std::move(images));
  for (const Part part : {kValid, kTest, kTrain}) {
    for (const fs::path& list : lists[part]) {
      const std::vector<ListEntry> entries = read_image_list(list);
      std::vector<std::string> names;
      std::ranges::transform(entries, std::back_inserter(names), listed_name);
      const bool is_trainval = lower_case(list.stem().string()) == "trainval";
      Listing listing{list};
      for (std::size_t i = 0; const FileIndex::Found& found : index.find(names, part, list.parent_path())) {
        const int line = entries[i].line;
        const std::string& name = names[i++];
        if (!found.rival.empty()) {
          problems.add(Severity::error, "entries that fit several images",
                       fmt::format("{}:{}: {} may be {} or {}. Write its folder too", list.string(), line,
                                   excerpt(name), found.file.string(), found.rival.string()));
        }
        if (found.file.empty()) {
          listing.examples.push_back({.image = root_ / name, .line = line});
        } else if (unlisted.erase(found.file.string()) > 0 || !is_trainval) {
          listing.examples.emplace_back(*known.at(found.file.string())).line = line;
        }
      }
      layout.splits[part].push_back(std::move(listing));
    }
  }
  Listing rest{root_};
  for (const auto& [path, example] : unlisted) rest.examples.push_back(*example);
  std::ranges::sort(rest.examples, {}, &Example::image);
  if (!rest.examples.empty() && !layout.has(kTrain)) {
    layout.splits[kTrain].push_back(std::move(rest));
  } else if (!rest.examples.empty()) {
    problems.warning("{}: no list names {}, such as {}. They are left out", root_.string(),
                     count_of(rest.examples.size(), "image"), rest.examples[0].image.string());
  }
  return true;
}

void LabelledFolder::fill_from_folders(DatasetLayout& layout, Problems& problems) {
  std::map<Part, Listing> listings;
  for (auto& [folder, examples] : labelled_) {
    Listing& listing = listings[part_of_folder(folder.lexically_relative(root_))];
    listing.path = listing.examples.empty() ? folder : common_folder(listing.path, folder);
    std::ranges::move(examples, std::back_inserter(listing.examples));
  }
  // These words may mean other things, so they count only beside a folder for training, and for want of a better.
  if (listings.size() == 2 && listings.contains(kTrain) && listings.contains(kNoPart)) {
    const auto means_valid = [](const fs::path& folder) {
      const std::string name = lower_case(folder.string());
      return name == "eval" || name == "evaluation" || name == "dev";
    };
    auto other = listings.extract(kNoPart);
    const Listing& listing = other.mapped();
    if (std::ranges::any_of(listing.path.lexically_relative(root_), means_valid)) {
      other.key() = kValid;
    } else {
      problems.note("{}: has {} outside {}, such as {}. They join those for training", root_.string(),
                    count_of(listing.examples.size(), "image"), listings[kTrain].path.string(),
                    listing.examples[0].image.string());
    }
    listings.insert(std::move(other));
  }
  const bool is_divided = listings.contains(kTrain) && (listings.contains(kValid) || listings.contains(kTest));
  const Part whole = listings.size() == 1 ? part_among_siblings(root_) : kNoPart;
  for (auto& [part, listing] : listings) {
    if (part != kNoPart || !is_divided) {
      const Part rest = whole != kNoPart ? whole : kTrain;
      layout.splits[part != kNoPart ? part : rest].push_back(std::move(listing));
      continue;
    }
    problems.warning("{}: has {} outside the folders of its splits, such as {}. They are left out", root_.string(),
                     count_of(listing.examples.size(), "labelled image"), listing.examples[0].image.string());
  }
}

void LabelledFolder::fill(DatasetLayout& layout, Problems& problems) && {
  problems.add(std::move(problems_));
  for (const auto& [folder, examples] : unlabelled_) {
    if (examples.size() <= 2 && folder == root_) continue;  // a README's pictures
    problems.add(
        Severity::warning,
        "folders without label files, left out. To train on one as background, give an image in it an empty .txt",
        fmt::format("{}: has {}, such as {}", folder.string(), count_of(examples.size(), "image"),
                    examples[0].image.filename().string()));
  }
  if (!fill_from_lists(layout, problems)) fill_from_folders(layout, problems);
}

}  // namespace nightglass
