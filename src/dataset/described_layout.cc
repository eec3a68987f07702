// Datasets that a file describes: a data.yaml, a .data file or a list. The paths in these were often written on another
// machine, or for another working folder.

#include <algorithm>
#include <set>

#include "base/limits.h"
#include "dataset/layout.h"
#include "dataset/yaml_file.h"
#include "formats/image_list.h"
#include "formats/names.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

fs::path without_dots(const fs::path& path) {
  fs::path plain;
  for (const fs::path& part : path) {
    if (part != "." && !part.empty()) plain /= part;
  }
  return plain.empty() ? "." : plain;
}

/// Where `written` leads from one of the folders once its first parts are cut off. The folder of its split is never
/// cut, or "valid/images" could become all images.
std::optional<fs::path> find_moved(const fs::path& written, std::span<const fs::path> folders) {
  constexpr std::ptrdiff_t kMostParts = 16;
  const fs::path relative = without_dots(written.relative_path());
  const Paths parts(relative.begin(), relative.end());
  const Part part = part_of_folder(relative);
  for (auto first = parts.end() - std::min(std::ssize(parts) - 1, kMostParts); first != parts.end(); ++first) {
    fs::path rest;
    for (auto next = first; next != parts.end(); ++next) rest /= *next;
    if (*first == ".." || (!has_image_extension(rest) && part_of_folder(rest) != part)) continue;
    for (const fs::path& folder : folders) {
      if (is_there(folder / rest)) return without_dots(folder / rest);
    }
  }
  return std::nullopt;
}

/// Finds what a file in `folder` names. That folder comes before the working folder, which may hold another dataset.
struct Locator {
  fs::path folder;
  fs::path root{};  // the `path` of a data.yaml

  Paths places(std::string_view written) const {
    const fs::path plain = plain_path(written);
    Paths all;
    const auto add = [&](const fs::path& place) {
      if (std::ranges::count(all, without_dots(place)) == 0) all.push_back(without_dots(place));
    };
    // Roboflow writes ../train/images for a folder that lies beside the file.
    if (root.empty() && plain.generic_string().starts_with("../")) add(folder / plain.generic_string().substr(3));
    add(folder / root / plain);
    add(folder / plain);
    return all;
  }

  /// Empty if it is nowhere.
  fs::path find(std::string_view written, const std::string& cited, Problems& problems) const {
    if (fs::path found = first_existing(places(written)); is_there(found)) return found;
    const fs::path whole = root / plain_path(written);
    std::optional<fs::path> found = find_moved(whole, std::array{folder});
    // Ultralytics counts from the working folder, or from a folder called datasets.
    for (const fs::path& base : {folder / "datasets", folder / "..", folder / ".." / "datasets", fs::path()}) {
      if (!found && (!root.empty() || base.empty()) && is_there(base / whole)) found = without_dots(base / whole);
    }
    if (found) problems.note("{}: {} is taken as {}", cited, whole.string(), found->string());
    return found.value_or("");
  }
};

/// The parts of a data.yaml that concern a dataset.
class YamlReader {
 public:
  YamlReader(const fs::path& file, Problems& problems)
      : values_(read_yaml(file)), locator_{folder_of(file)}, layout_{file, "yaml"}, problems_(problems) {}

  Layout read(const DatasetRequest& request) && {
    layout_.files.push_back(layout_.source);
    if (const YamlNode* root = value({"path"})) locator_.root = plain_path(scalar(*root, "a folder"));
    layout_.rows.keypoints = value({"kpt_shape"}) != nullptr;
    read_count();
    if (const YamlNode* names = value({"names", "class_names", "classes"})) read_names_of(*names);
    find_names(files_in(locator_.folder), request, layout_, problems_);
    read_split(kTrain, value({"train", "training"}));
    read_split(kValid, value({"val", "valid", "validation"}));
    read_split(kTest, value({"test"}));
    return std::move(layout_);
  }

 private:
  std::string cite(const YamlNode& node) const { return fmt::format("{}:{}", layout_.source.string(), node.line); }

  /// Of the first of the keys that has one.
  const YamlNode* value(std::initializer_list<const char*> keys) const {
    for (const char* key : keys) {
      if (const auto found = values_.find(key); found != values_.end() && !found->second->is_null())
        return found->second.get();
    }
    return nullptr;
  }

  std::string scalar(const YamlNode& node, std::string_view expected) const {
    if (node.kind != YamlNode::Kind::scalar)
      fail<InputError>("{}: found a list or a mapping; expected {}", cite(node), expected);
    return std::string(node.quoted ? trim(node.text) : unquote(trim(node.text)));  // an editor's curly quotes
  }

  static std::optional<int> class_number(const YamlNode& node) {
    const double number = parse_decimal(trim(node.text)).value_or(-1);
    const bool is_one = number >= 0 && number < limits::kClasses && number == static_cast<int>(number);
    return is_one ? std::optional(static_cast<int>(number)) : std::nullopt;
  }

  void read_count() {
    const YamlNode* count = value({"nc"});
    if (count == nullptr) return;
    layout_.classes = class_number(*count).value_or(0);
    if (layout_.classes > 0) return;
    fail<InputError>("{}: nc is {}; expected the number of classes, from 1 to {}", cite(*count), excerpt(count->text),
                     limits::kClasses - 1);
  }

  void read_numbered_names(const YamlNode& mapping) {
    std::vector<std::string>& names = layout_.names;
    for (std::size_t i = 0; i < mapping.children.size(); i += 2) {
      const YamlNode* number = mapping.children[i].get();
      const YamlNode* name = mapping.children[i + 1].get();
      if (!class_number(*number)) std::swap(number, name);
      const std::optional<int> id = class_number(*number);
      if (!id) fail<InputError>("{}: found {}; expected a line such as \"0: cat\"", cite(*name), excerpt(name->text));
      if (*id >= std::ssize(names)) names.resize(*id + 1);
      if (!names[*id].empty())
        fail<InputError>("{}: class {} is already {}; expected each number once", cite(*name), *id,
                         excerpt(names[*id]));
      names[*id] = scalar(*name, "a name");
    }
    if (const auto gap = std::ranges::find(names, ""); gap != names.end())
      problems_.warning("{}: class {} has no name. Classes are counted from 0", cite(mapping), gap - names.begin());
  }

  void read_names_of(const YamlNode& node) {
    std::vector<std::string>& names = layout_.names;
    if (node.kind == YamlNode::Kind::mapping) {
      read_numbered_names(node);
    } else if (node.kind == YamlNode::Kind::sequence) {
      for (const auto& child : node.children) {
        if (child->kind == YamlNode::Kind::mapping) {
          fail<InputError>(R"({}: found a dash and a colon; expected either "- cat" or "0: cat")", cite(*child));
        }
        names.push_back(scalar(*child, "a name"));
      }
    } else if (!values_.contains("names") && class_number(node)) {
      layout_.classes = *class_number(node);  // "classes: 3"
      return;
    } else if (const fs::path file = locator_.find(node.text, cite(node), problems_); is_there(file)) {
      return take_names(file, layout_, problems_);
    } else if (layout_.classes <= 1 && node.text.find_first_of(",:./") == node.text.npos) {
      names.push_back(scalar(node, "a name"));
    } else {
      fail<InputError>("{}: names is {}, and there is no such file; expected a list such as [cat, dog]", cite(node),
                       excerpt(node.text));
    }
    if (std::ssize(names) > limits::kClasses)
      fail<InputError>("{}: has more than {} names, which is the limit", cite(node), limits::kClasses);
    if (layout_.classes > 0 && layout_.classes != std::ssize(names)) {
      fail<InputError>("{}: has {}, and nc is {}; expected the same number. Correct one, or remove nc", cite(node),
                       count_of(names.size(), "name"), layout_.classes);
    }
    layout_.names_file = layout_.source;
  }

  void read_split(Part part, const YamlNode* node) {
    constexpr std::size_t kMostSources = 1000;
    if (node == nullptr) return;
    if (node->kind != YamlNode::Kind::sequence) return add_source(part, *node);
    if (node->children.size() > kMostSources)
      fail<InputError>("{}: has more than {} folders and lists, which is the limit", cite(*node), kMostSources);
    for (const auto& child : node->children) add_source(part, *child);
  }

  void add_source(Part part, const YamlNode& node) {
    const std::string written = scalar(node, "a folder or a list of images");
    const fs::path found = locator_.find(written, cite(node), problems_);
    if (found.empty()) {
      const std::string missing = fmt::format("{}: there is no folder or list {}. Tried {}", cite(node),
                                              excerpt(written), list_places(locator_.places(written)));
      // Roboflow names all three splits, whichever it has exported.
      if (part == kTrain || (part == kValid && !written.starts_with("../valid/"))) {
        fail<InputError>("{}. Correct the path{}", missing,
                         part == kValid ? ", or remove the line to have a fifth held out" : "");
      }
      return problems_.add(part == kValid ? Severity::warning : Severity::note, "", missing);
    }
    std::error_code ignored;
    if (!sources_.emplace(part, fs::weakly_canonical(found, ignored)).second) return;
    const std::array folders{locator_.folder / locator_.root, locator_.folder};
    try {
      layout_.splits[part].push_back(listing_of(found, folders, problems_));
    } catch (const InputError& error) {
      if (part != kTest) fail<InputError>("{}: {}", cite(node), error.what());
      problems_.note("{}: {}", cite(node), error.what());
    }
  }

  std::map<std::string, std::shared_ptr<const YamlNode>> values_;
  Locator locator_;
  Layout layout_;
  std::set<std::pair<Part, fs::path>> sources_;
  Problems& problems_;
};

/// Adds the lists beside `list` that are called like it, but for a split that the layout lacks.
void add_sibling_lists(const fs::path& list, std::span<const fs::path> folders, Layout& layout, Problems& problems) {
  const auto [own, rest] = take_part_word(list.filename().string());
  if (own == kNoPart) return;
  for (const fs::path& file : files_in(folder_of(list))) {
    const auto [part, other_rest] = take_part_word(file.filename().string());
    if (part == kNoPart || part == own || other_rest != rest || layout.has(part)) continue;
    const auto is_used = [&](const std::vector<Listing>& listings) {
      return !listings.empty() && listings[0].path.filename() == file.filename();
    };
    if (std::ranges::any_of(layout.splits, is_used) || !starts_with_any(file, {"."})) continue;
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

Layout yaml_layout(const fs::path& file, const DatasetRequest& request, Problems& problems) {
  return YamlReader(file, problems).read(request);
}

Layout data_layout(const fs::path& file, const DatasetRequest& request, Problems& problems) {
  Problems of_lines;
  const DataFile data = DataFile::read(file, of_lines);
  if (data.has("labels") || data.has("difficult")) return {.source = file, .only_darknet_reads = true};
  problems.add(std::move(of_lines));

  Layout layout{.source = file, .format = "darknet", .classes = data.count("classes").value_or(0), .files = {file}};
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

Layout list_layout(const fs::path& file, const DatasetRequest& request, Problems& problems) {
  Layout layout{file, "darknet"};
  find_names(files_in(folder_of(file)), request, layout, problems);
  const Part part = take_part_word(file.filename().string()).first;
  layout.splits[part == kNoPart ? kTrain : part].push_back(listing_of(file, {}, problems));
  add_sibling_lists(file, {}, layout, problems);
  return layout;
}

}  // namespace nightglass
