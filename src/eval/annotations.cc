#include "eval/annotations.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <variant>

#include "base/limits.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

/// Some tools write ids as text.
using Id = std::variant<std::monostate, double, std::string>;

/// What we read of an image, an annotation or a category.
struct Entry {
  Id id, image_id, category_id;
  std::string file_name, name;
  std::vector<double> bbox;
  std::optional<double> area;
  Size size;
  bool crowd = false;
};

using nlohmann::json;

/// Some tools write numbers as text.
std::optional<double> number_of(const json& value) {
  if (value.is_string()) return parse_decimal(value.get_ref<const std::string&>());
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

Entry entry_of(json& object) {
  const auto text = [&](const char* key) { return object[key].is_string() ? object[key].get<std::string>() : ""; };
  const auto id = [&](const char* key) -> Id {
    if (const std::optional<double> number = number_of(object[key])) return *number;
    return object[key].is_string() ? text(key) : Id();
  };
  const auto side = [&](const char* key) {
    return static_cast<int>(std::clamp(number_of(object[key]).value_or(0), 0.0, 1e9));
  };
  std::vector<double> bbox;
  for (const json& value : object["bbox"]) {
    if (const std::optional<double> number = number_of(value)) bbox.push_back(*number);
  }
  return {id("id"),
          id("image_id"),
          id("category_id"),
          replace_all(text("file_name"), "\\", "/"),
          text("name"),
          bbox,
          number_of(object["area"]),
          {side("width"), side("height")},
          number_of(object["iscrowd"]).value_or(0) != 0};
}

struct Tables {
  std::vector<Entry> images, annotations, categories;
};

/// Takes each entry from the parser as it passes, so the outlines, which are most of a file, are never held.
Tables parse_tables(const InputFile& file) {
  using Event = json::parse_event_t;
  constexpr int kEntryDepth = 2;
  Tables tables;
  std::vector<Entry>* table = nullptr;
  const auto keep = [&](int depth, Event event, json& parsed) {
    if (depth == 1 && event == Event::key) {
      table = parsed == "images" ? &tables.images : (parsed == "annotations" ? &tables.annotations : nullptr);
      if (parsed == "categories") table = &tables.categories;
    }
    if (depth == 0 || table == nullptr) return depth == 0;
    if (depth != kEntryDepth || event != Event::object_end)
      return depth <= kEntryDepth + 2 && !(event == Event::key && parsed == "segmentation");
    table->push_back(entry_of(parsed));
    return false;
  };
  try {
    std::ignore = json::parse(decode_text(file, limits::kAnnotationFileBytes), keep);
  } catch (const json::exception& error) {
    file.reject_wrong_file_type("COCO annotations");
    const std::string_view text = error.what();
    fail<InputError>("{}: is not JSON:{}", file.name(), text.substr(text.find(']') + 1, 200));  // after its own code
  }
  return tables;
}

std::string id_text(const Id& id) {
  if (const auto* number = std::get_if<double>(&id)) return fmt::format("{}", *number);
  return id.index() == 0 ? "(none)" : excerpt(std::get<std::string>(id));
}

std::map<Id, std::size_t> places_by_id(const std::vector<Entry>& entries, const char* table, const std::string& file,
                                       Problems& problems) {
  std::map<Id, std::size_t> places;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (places.emplace(entries[i].id, i).second) continue;
    problems.add(Severity::error, "ids that are used again",
                 fmt::format("{}: two {} have the id {}", file, table, id_text(entries[i].id)));
  }
  return places;
}

/// "a/b.jpg", and then "b.jpg".
std::vector<std::string> endings_of(const fs::path& path) {
  constexpr std::size_t kMostParts = 8;
  const std::string text = path.generic_string();
  std::vector<std::string> endings;
  for (std::size_t end = text.size(); end > 0 && end != std::string::npos && endings.size() < kMostParts;) {
    end = text.rfind('/', end - 1);
    endings.insert(endings.begin(), text.substr(end + 1));
  }
  return endings;
}

/// So that "Potted plant" meets "pottedplant".
std::string plain_name(std::string_view name) {
  std::string plain = lower_case(name);
  std::erase_if(plain, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return plain.empty() ? std::string(name) : plain;
}

constexpr int kNoClass = -1;

/// The class that has each category's name, if just one has: in the same spelling, or else in a plainer one.
std::vector<int> classes_by_name(std::span<const Entry> categories, std::span<const std::string> names) {
  std::multimap<std::string, int> exact;
  std::multimap<std::string, int> plain;
  for (int id = 0; id < std::ssize(names); ++id) {
    exact.emplace(names[id], id);
    plain.emplace(plain_name(names[id]), id);
  }
  std::vector<int> classes;
  for (const Entry& category : categories) {
    const std::string key = plain_name(category.name);
    classes.push_back(plain.count(key) == 1 ? plain.find(key)->second : kNoClass);
    if (exact.count(category.name) == 1) classes.back() = exact.find(category.name)->second;
  }
  return classes;
}

/// The class of each category. Names decide. The order serves for the rest, unless the names contradict it.
std::vector<int> match_categories(const Tables& coco, std::span<const std::string> names, const std::string& file,
                                  Problems& problems) {
  std::vector<int> classes = classes_by_name(coco.categories, names);
  std::set<Id> with_boxes;
  for (const Entry& annotation : coco.annotations) with_boxes.insert(annotation.category_id);
  std::vector<std::size_t> in_order;
  std::vector<std::size_t> unknown;
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const bool has_boxes = with_boxes.contains(coco.categories[i].id);
    if (has_boxes && classes[i] == kNoClass) unknown.push_back(i);
    // Roboflow puts a parent first, and other tools a background.
    if (i > 0 || has_boxes || classes.size() != names.size() + 1) in_order.push_back(i);
  }
  if (unknown.empty()) return classes;

  const Entry& first = coco.categories[unknown[0]];
  const std::string found = fmt::format("{}: {} of its categories, such as {}, have no class of that name", file,
                                        unknown.size(), first.name.empty() ? id_text(first.id) : excerpt(first.name));
  bool order_fits = in_order.size() == names.size();
  for (int id = 0; order_fits && id < std::ssize(in_order); ++id) {
    order_fits = classes[in_order[id]] == kNoClass || classes[in_order[id]] == id;
  }
  if (order_fits) {
    for (int id = 0; id < std::ssize(in_order); ++id) classes[in_order[id]] = id;
    if (first.name.empty()) return classes;
    // Darknet's coco.names spells a few of COCO's own in other words.
    problems.add(
        4 * unknown.size() < names.size() ? Severity::note : Severity::warning, "",
        fmt::format("{}. They are matched by their order, so it is {}", found, excerpt(names[classes[unknown[0]]])));
    return classes;
  }
  std::set<int> named(classes.begin(), classes.end());
  named.erase(kNoClass);
  if (named.size() == names.size()) {
    problems.warning("{}. Their boxes are left out", found);
  } else {
    problems.error("{}, and their order does not fit: it has {} categories for {} classes. Give them the same names",
                   found, classes.size(), names.size());
  }
  return classes;
}

/// Boxes in another convention are still four numbers.
void check_box_convention(const Annotations& annotations, Problems& problems) {
  std::size_t boxes = 0;
  std::size_t fractions = 0;
  std::size_t outside = 0;
  for (const auto& [name, size, truths] : annotations.images) {
    for (const auto& [class_id, box, area, crowd] : truths) {
      ++boxes;
      fractions += std::max({box.left, box.top, box.width, box.height}) <= 1 ? 1 : 0;
      const bool overhangs = box.left + box.width > 1.05 * size.width || box.top + box.height > 1.05 * size.height;
      outside += size != Size{} && overhangs ? 1 : 0;
    }
  }
  constexpr std::string_view kExpected = "expected left, top, width and height in pixels";
  if (boxes > 0 && fractions == boxes)
    problems.error("{}: its boxes are in fractions; {}", annotations.file, kExpected);
  if (4 * outside <= boxes) return;
  problems.warning("{}: {} of its {} boxes reach far outside their images, as corners or centres would; {}",
                   annotations.file, outside, boxes, kExpected);
}

}  // namespace

Annotations read_annotations(const fs::path& path, std::span<const std::string> names, Problems& problems) {
  const InputFile file = InputFile::open(path);
  const Tables coco = parse_tables(file);
  if (coco.images.empty() || coco.annotations.empty() || coco.categories.empty()) {
    fail<InputError>(
        "{}: has {} images, {} annotations and {} categories; expected a COCO instances file, with all three",
        file.name(), coco.images.size(), coco.annotations.size(), coco.categories.size());
  }

  Annotations result{file.name()};
  const std::vector<int> classes = match_categories(coco, names, result.file, problems);
  std::map<Id, std::size_t> images = places_by_id(coco.images, "images", result.file, problems);
  const std::map<Id, std::size_t> categories = places_by_id(coco.categories, "categories", result.file, problems);
  for (auto& [id, place] : images) {
    result.images.push_back({coco.images[place].file_name, coco.images[place].size});
    place = result.images.size() - 1;
  }
  for (const Entry& entry : coco.annotations) {
    const auto reject = [&](const std::string& why) {
      problems.add(Severity::error, "annotations that cannot be used",
                   fmt::format("{}: annotation {} {}", result.file, id_text(entry.id), why));
    };
    if (!images.contains(entry.image_id)) {
      reject("has the image_id " + id_text(entry.image_id) + ", which no image has");
    } else if (!categories.contains(entry.category_id)) {
      reject("has the category_id " + id_text(entry.category_id) + ", which no category has");
    } else if (entry.bbox.size() != 4 || entry.bbox[2] < 0 || entry.bbox[3] < 0) {
      reject("has no bbox of four numbers: left, top, width and height");
    } else if (const int class_id = classes[categories.at(entry.category_id)]; class_id != kNoClass) {
      const CocoBox box{entry.bbox[0], entry.bbox[1], entry.bbox[2], entry.bbox[3]};
      const double area = entry.area.value_or(box.width * box.height);
      result.images[images.at(entry.image_id)].truths.push_back({class_id, box, area, entry.crowd});
    }
  }
  check_box_convention(result, problems);
  return result;
}

std::vector<std::size_t> join_annotations(const Split& dataset, const Annotations& annotations, Problems& problems) {
  // The frames of several videos have the same names, and only their folders tell them apart.
  std::map<std::string, std::vector<std::size_t>> by_ending;
  for (std::size_t i = 0; i < annotations.images.size(); ++i) {
    for (const std::string& ending : endings_of(annotations.images[i].file_name)) by_ending[ending].push_back(i);
  }
  const auto best_matches = [&](const fs::path& image) -> std::span<const std::size_t> {
    for (const std::string& ending : endings_of(image)) {
      if (const auto found = by_ending.find(ending); found != by_ending.end()) return found->second;
    }
    return {};
  };
  std::vector<std::size_t> places;
  std::vector<const fs::path*> claimed_by(annotations.images.size());
  for (const Example& example : dataset.examples) {
    const std::span<const std::size_t> matches = best_matches(example.image);
    if (matches.size() != 1) {
      problems.add(Severity::error, "images that the annotations do not name",
                   fmt::format("{}: {} has {} images of that file_name; expected one", example.image.string(),
                               annotations.file, matches.size()));
      continue;
    }
    places.push_back(matches[0]);
    const fs::path* earlier = std::exchange(claimed_by[matches[0]], &example.image);
    if (std::error_code ignored; earlier != nullptr && !fs::equivalent(*earlier, example.image, ignored)) {
      problems.add(Severity::error, "images that the annotations do not tell apart",
                   fmt::format("{} and {} are both {} in {}. Put their folders into file_name", earlier->string(),
                               example.image.string(), annotations.images[matches[0]].file_name, annotations.file));
    }
  }
  if (places.size() < annotations.images.size() && places.size() == dataset.examples.size()) {
    problems.note("{}: has {} images; the figures are for the {} of {}", annotations.file, annotations.images.size(),
                  places.size(), dataset.list.string());
  }
  return places;
}

std::vector<Truth> as_labels(const AnnotatedImage& image, Size size) {
  std::vector<Truth> labels;
  for (const auto& [class_id, box, area, crowd] : image.truths) {
    if (crowd || box.width * box.height == 0) continue;
    labels.push_back({class_id,
                      {static_cast<float>((box.left + box.width / 2) / size.width),
                       static_cast<float>((box.top + box.height / 2) / size.height),
                       static_cast<float>(box.width / size.width), static_cast<float>(box.height / size.height)}});
  }
  return labels;
}

}  // namespace nightglass
