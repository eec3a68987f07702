#include "dataset/layout.h"

#include <algorithm>
#include <set>

#include "base/options.h"
#include "dataset/examples.h"
#include "formats/image_list.h"
#include "formats/model_files.h"
#include "formats/text.h"
#include "formats/voc.h"
#include "media/drawn_mark.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using Paths = std::vector<fs::path>;

enum class Kind : std::uint8_t { folder, yaml, coco, list, voc, data };

/// The text at the start of an ordinary file. A pipe is left alone, since it can be read only once.
std::string text_at_start(const fs::path& file) try {
  constexpr std::uint64_t kBytes = 1 << 16;
  if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return "";
  std::string head = InputFile::open(file).head(kBytes);
  std::erase(head, '\0');  // enough for the ASCII in UTF-16
  const std::size_t first = head.find_first_not_of("\xEF\xBB\xBF\xFF\xFE \t\r\n");
  return head.erase(0, first);
} catch (const InputError&) {
  return "";
}

Kind kind_of_dataset(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return Kind::folder;
  const std::string extension = extension_of(path);
  if (extension == ".data") return Kind::data;
  if (extension == ".yaml" || extension == ".yml") return Kind::yaml;
  if (extension == ".json") return Kind::coco;
  if (extension == ".xml") return Kind::voc;
  // Notepad adds .txt to any name.
  const std::string head = "\n" + replace_all(text_at_start(path), "\r", "\n");
  if (head.starts_with("\n{")) return Kind::coco;
  if (head.find("\ntrain:") != head.npos || head.find("\nnames:") != head.npos) return Kind::yaml;
  const std::string first(unquote(trim(split(head, '\n')[1])));
  return first.find('=') == first.npos && !first.starts_with('#') && has_image_extension(first) ? Kind::list
                                                                                                : Kind::data;
}

/// Pascal VOC's files name their classes and do not number them, so they are taken in the order of the alphabet.
void name_voc_classes(DatasetLayout& layout, bool keep_names) {
  const Example* voc = nullptr;
  const Example* numbered = nullptr;
  std::set<std::pair<std::string, std::string>> names;
  for (const std::vector<Listing>& listings : layout.splits) {
    for (const Listing& listing : listings) {
      for (const Example& example : listing.examples) {
        if (!is_voc_file(example.label_file)) {
          std::error_code ignored;
          if (numbered == nullptr && !example.label_file.empty() && fs::file_size(example.label_file, ignored) > 0)
            numbered = &example;
          continue;
        }
        voc = &example;
        if (keep_names) continue;
        for (std::string& name : read_voc_names(example.label_file)) names.emplace(lower_case(name), std::move(name));
        if (std::ssize(names) > limits::kClasses)
          fail<InputError>("{}: has more than {} classes, which is the limit", layout.source.string(),
                           limits::kClasses);
      }
    }
  }
  if (layout.format.empty()) layout.format = voc != nullptr && numbered == nullptr ? "voc" : "yolo";
  if (keep_names || voc == nullptr) return;
  if (numbered != nullptr) {
    fail<InputError>(
        "{}: numbers its classes, and {} names them. Say which number is which name: put a classes.txt into {}",
        numbered->label_file.string(), voc->label_file.string(), layout.source.string());
  }
  for (const auto& [plain, name] : names) layout.names.push_back(name);
}

bool is_labelled_image(const fs::path& file) {
  return has_image_extension(file) && (find_labels(file) || find_voc(file));
}

void check_spellings(const DatasetLayout& layout, Problems& problems) {
  std::map<std::string, const std::string*> spellings;
  for (const std::string& name : layout.names) {
    const auto [first, is_new] = spellings.emplace(plain_name(name), &name);
    // A dataset of letters has both "A" and "a".
    if (is_new || name.empty() || (name.size() == 1 && name != *first->second)) continue;
    problems.add(Severity::warning, "classes of nearly the same name, kept apart",
                 fmt::format("{}: {} and {}", layout.source.string(), excerpt(*first->second), excerpt(name)));
  }
}

}  // namespace

bool is_data_file(const fs::path& path) {
  return kind_of_dataset(path) == Kind::data;
}

DatasetLayout find_layout(const fs::path& path, const DatasetRequest& request, Problems& problems) {
  DatasetLayout layout;
  switch (kind_of_dataset(path)) {
    case Kind::folder:
      layout = folder_layout(path, request, problems);
      break;
    case Kind::yaml:
      layout = yaml_layout(path, request, problems);
      if (!layout.is_empty()) break;
      fail<InputError>(
          "{}: names no images; expected lines such as \"train: images/train\" and \"val: images/val\". If it "
          "only has the names, give its folder in its place",
          path.string());
    case Kind::coco:
      layout = coco_layout(path, request, problems);
      break;
    case Kind::list:
      layout = list_layout(path, request, problems);
      break;
    case Kind::data:
      layout = {.source = path, .only_darknet_reads = true};
      break;
    case Kind::voc:
      fail<InputError>("{}: is one XML file. For Pascal VOC, name the folder that holds the images and their XML files",
                       path.string());
  }
  if (layout.only_darknet_reads) return layout;
  if (layout.format != "coco") name_voc_classes(layout, !layout.names.empty());
  check_spellings(layout, problems);
  if (!request.list.empty()) {
    const std::array folders{layout.source, folder_of(layout.source)};
    const fs::path list =
        first_existing(std::array{request.list, folders[0] / request.list, folders[1] / request.list});
    layout.splits = {};
    layout.splits[kValid].push_back(listing_of(list, folders, problems));
  }
  return layout;
}

std::string extension_of(const fs::path& path) {
  return lower_case(path.extension().string());
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

Paths files_in(const fs::path& folder) {
  Paths files;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (!it->path().filename().string().starts_with('.')) files.push_back(it->path());
  }
  std::ranges::sort(files);
  return files;
}

Paths files_of_dataset(const fs::path& root) {
  Paths files = files_below(root);
  std::set<fs::path> with_cfg;
  std::set<fs::path> runs;
  for (const fs::path& file : files) {
    if (extension_of(file) == ".cfg" && file.parent_path() != root) with_cfg.insert(file.parent_path());
  }
  for (const fs::path& file : files) {
    const std::string extension = extension_of(file);
    if ((extension == ".data" || extension == ".weights") && with_cfg.contains(file.parent_path()))
      runs.insert(file.parent_path());
  }
  if (runs.empty()) return files;
  // People keep a cfg and weights with their labelled images too. Only our own runs have labelled copies.
  const std::string own_cfg = fmt::format("{}.cfg", kPreparedName);
  std::erase_if(runs, [&](const fs::path& folder) {
    return !is_there(folder / own_cfg) && std::ranges::any_of(files_below(folder), is_labelled_image);
  });
  const auto is_of_a_run = [&](const fs::path& file) {
    for (fs::path above = file.parent_path(); above != root && above.has_relative_path(); above = above.parent_path()) {
      if (runs.contains(above)) return true;
    }
    return false;
  };
  // Unless the dataset itself is in such a folder.
  if (std::ranges::any_of(files, [&](const fs::path& file) { return has_image_extension(file) && !is_of_a_run(file); }))
    std::erase_if(files, is_of_a_run);
  return files;
}

Paths images_among(std::span<const fs::path> files) {
  Paths images;
  for (const fs::path& file : files) {
    if (has_image_extension(file) && read_mark(file).empty()) images.push_back(file);
  }
  return images;
}

bool head_has_any(const fs::path& file, std::initializer_list<std::string_view> texts) {
  const std::string head = "\n" + replace_all(text_at_start(file), "\r", "\n");
  return std::ranges::any_of(texts, [&](std::string_view text) { return head.find(text) != head.npos; });
}

std::string list_choices(std::span<const fs::path> paths) {
  constexpr std::size_t kMostListed = 8;
  Paths shown(paths.begin(), paths.begin() + static_cast<std::ptrdiff_t>(std::min(paths.size(), kMostListed)));
  if (paths.size() > kMostListed) shown.emplace_back(fmt::format("{} more", paths.size() - kMostListed));
  return list_places(shown);
}

bool is_names_file(const fs::path& path) {
  constexpr std::array kStems{"classes"sv,   "names"sv,    "labels"sv,     "classnames"sv,       "classlist"sv,
                              "labellist"sv, "objnames"sv, "categories"sv, "predefinedclasses"sv};
  const std::string extension = extension_of(path);
  if (extension == ".names" || extension == ".labels") return true;
  if (extension != ".txt") return false;
  const fs::path stem = path.stem();
  return extension_of(stem) == ".names" || std::ranges::count(kStems, plain_name(stem.stem().string())) > 0;
}

void take_names(const fs::path& file, DatasetLayout& layout, Problems& problems) {
  std::vector<std::string> warnings;
  const std::size_t expected = std::max<std::size_t>(layout.names.size(), layout.classes);
  layout.names = read_names(InputFile::open(file), expected, warnings);
  for (const std::string& warning : warnings) problems.warning("{}", warning);
  if (layout.names.empty() || (expected > 0 && layout.names.size() != expected)) {
    fail<InputError>(
        "{}{}",
        describe_name_count(file.string(), layout.names.size(), layout.source.string(), static_cast<int>(expected)),
        kOneNameEach);
  }
  layout.names_file = file;
  layout.files.push_back(file);
}

void find_names(std::span<const fs::path> files, const DatasetRequest& request, DatasetLayout& layout,
                Problems& problems) {
  if (!request.options.names.empty() && !request.own_names_win)
    return take_names(request.options.names, layout, problems);
  if (!layout.names.empty()) return;
  // labelImg leaves a classes.txt in every folder, and an earlier one may lack the classes that came later.
  fs::path longest;
  std::vector<std::string> names;
  for (const fs::path& file : files) {
    if (!is_names_file(file) || text_at_start(file).empty() || head_has_any(file, {".jpg", ".png"})) continue;
    std::vector<std::string> warnings;
    std::vector<std::string> own = read_names(InputFile::open(file), 0, warnings);
    const auto [a, b] = std::ranges::mismatch(names, own);
    if (a != names.end() && b != own.end()) {
      if (!request.options.names.empty()) return take_names(request.options.names, layout, problems);
      fail<InputError>(
          "{} and {} both name the classes, and class {} is {} in one and {} in the other. If one of them is "
          "right for all label files, choose it with --names. Otherwise renumber the labels to one order",
          longest.string(), file.string(), a - names.begin(), excerpt(*a), excerpt(*b));
    }
    if (own.size() <= names.size()) continue;
    names = std::move(own);
    longest = file;
  }
  if (!longest.empty()) take_names(longest, layout, problems);
}

void attach_labels(std::span<Example> examples, bool voc_first) {
  for (Example& example : examples) {
    std::optional<fs::path> file = voc_first ? find_voc(example.image) : find_labels(example.image);
    if (!file) file = voc_first ? find_labels(example.image) : find_voc(example.image);
    example.label_file = file.value_or("");
  }
}

}  // namespace nightglass
