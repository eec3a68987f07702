// A dataset that a data.yaml describes.

#include <algorithm>
#include <set>

#include "base/limits.h"
#include "dataset/layout.h"
#include "dataset/locator.h"
#include "dataset/yaml_file.h"
#include "formats/image_list.h"
#include "formats/names.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

/// The parts of a data.yaml that concern a dataset.
class YamlReader {
 public:
  YamlReader(const fs::path& file, Problems& problems)
      : values_(read_yaml(file)), locator_{folder_of(file)}, layout_{file, "yaml"}, problems_(problems) {}

  const DatasetLayout& read_classes() {
    layout_.files.push_back(layout_.source);
    if (const YamlNode* root = value({"path"})) locator_.root = plain_path(scalar(*root, "a folder"));
    layout_.rows.keypoints = value({"kpt_shape"}) != nullptr;
    read_count();
    if (const YamlNode* names = value({"names", "class_names", "classes"})) read_names_of(*names);
    return layout_;
  }

  DatasetLayout read(const DatasetRequest& request) && {
    read_classes();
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
  DatasetLayout layout_;
  std::set<std::pair<Part, fs::path>> sources_;
  Problems& problems_;
};

}  // namespace

DatasetLayout yaml_classes(const fs::path& file, Problems& problems) {
  return YamlReader(file, problems).read_classes();
}

DatasetLayout yaml_layout(const fs::path& file, const DatasetRequest& request, Problems& problems) {
  return YamlReader(file, problems).read(request);
}

}  // namespace nightglass
