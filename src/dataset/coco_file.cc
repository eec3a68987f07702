#include "dataset/coco_file.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/limits.h"
#include "dataset/coco_tables.h"
#include "formats/names.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

std::string id_text(const CocoTables::Id& id) {
  if (const auto* number = std::get_if<double>(&id)) return fmt::format("{}", *number);
  return id.index() == 0 ? "(none)" : excerpt(std::get<std::string>(id));
}

std::map<CocoTables::Id, std::size_t> places_by_id(const std::deque<CocoTables::Named>& entries, const char* table,
                                                   const fs::path& file, Problems& problems) {
  std::map<CocoTables::Id, std::size_t> places;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (places.emplace(entries[i].id, i).second) continue;
    problems.add(Severity::error, "ids that are used again",
                 fmt::format("{}: two {} have the id {}", file.string(), table, id_text(entries[i].id)));
  }
  return places;
}

/// Boxes in another convention are still four numbers.
void check_box_convention(const CocoFile& coco, Problems& problems) {
  std::size_t boxes = 0;
  std::size_t fractions = 0;
  std::size_t outside = 0;
  bool fit_as_corners = true;
  bool fit_as_centres = true;
  for (const auto& [name, size, objects] : coco.images) {
    for (const CocoObject& object : objects) {
      const auto [left, top, width, height] = object.box;
      ++boxes;
      fractions += std::ranges::max(object.box) <= 1 ? 1 : 0;
      if (size == Size{}) continue;
      outside += left + width > 1.05 * size.width || top + height > 1.05 * size.height ? 1 : 0;
      fit_as_corners = fit_as_corners && width >= left && height >= top;
      fit_as_centres = fit_as_centres && width / 2 <= left + 2 && height / 2 <= top + 2 &&
                       left + width / 2 <= size.width + 2 && top + height / 2 <= size.height + 2;
    }
  }
  constexpr std::string_view kExpected = "expected left, top, width and height in pixels";
  if (boxes > 0 && fractions == boxes)
    problems.error("{}: its boxes are in fractions; {}", coco.path.string(), kExpected);
  if (4 * outside <= boxes && (outside < 3 || !(fit_as_corners || fit_as_centres))) return;
  problems.warning("{}: {} of its {} boxes reach far outside their images, as corners or centres would; {}",
                   coco.path.string(), outside, boxes, kExpected);
}

bool is_box(std::span<const double> numbers) {
  const auto is_pixels = [](double number) { return std::abs(number) <= limits::kImagePixels; };
  return numbers.size() == 4 && numbers[2] >= 0 && numbers[3] >= 0 && std::ranges::all_of(numbers, is_pixels);
}

CocoFile join_tables(const fs::path& path, CocoTables tables, Problems& problems) {
  if (std::ssize(tables.categories) > limits::kClasses)
    fail<InputError>("{}: has more than {} categories, which is the limit", path.string(), limits::kClasses);
  CocoFile coco{path};
  auto images = places_by_id(tables.images, "images", path, problems);
  for (auto& [id, place] : images) {
    const CocoTables::Named& entry = tables.images[std::exchange(place, coco.images.size())];
    coco.images.push_back({replace_all(entry.name, "\\", "/"), entry.size});
  }
  const auto categories = places_by_id(tables.categories, "categories", path, problems);
  for (const auto& entry : tables.categories) coco.categories.push_back({id_text(entry.id), entry.name, entry.parent});
  for (std::size_t rank = 0; const auto& [id, place] : categories) coco.categories[place].rank = rank++;
  for (; !tables.annotations.empty(); tables.annotations.pop_front()) {
    const CocoTables::Annotation& entry = tables.annotations.front();
    const auto reject = [&](const std::string& why) {
      problems.add(Severity::error, "annotations that cannot be used",
                   fmt::format("{}: annotation {} {}", path.string(), id_text(entry.id), why));
    };
    const auto image = images.find(entry.image_id);
    const auto category = categories.find(entry.category_id);
    if (image == images.end()) {
      reject("has the image_id " + id_text(entry.image_id) + ", which no image has");
    } else if (category == categories.end()) {
      reject("has the category_id " + id_text(entry.category_id) + ", which no category has");
    } else if (!is_box(entry.bbox)) {
      reject("has no bbox of four numbers: left, top, width and height");
    } else {
      const std::array box{entry.bbox[0], entry.bbox[1], entry.bbox[2], entry.bbox[3]};
      CocoImage& owner = coco.images[image->second];
      owner.objects.push_back(
          {static_cast<int>(category->second), box, entry.area.value_or(box[2] * box[3]), entry.crowd});
      coco.categories[category->second].has_boxes = true;
      if (std::ssize(owner.objects) > limits::kBoxesOfImage) {
        fail<InputError>("{}: has more than {} boxes for {}, which is the limit for one image", path.string(),
                         limits::kBoxesOfImage, excerpt(owner.file_name));
      }
    }
  }
  check_box_convention(coco, problems);
  return coco;
}

bool is_complete(const CocoTables& tables) {
  return !tables.images.empty() && !tables.annotations.empty() && !tables.categories.empty();
}

}  // namespace

CocoFile read_coco(const fs::path& path, Problems& problems) {
  CocoTables tables = CocoTables::parse(InputFile::open(path));
  if (!is_complete(tables)) {
    fail<InputError>(
        "{}: has {} images, {} annotations and {} categories; expected a COCO instances file, with all three",
        path.string(), tables.images.size(), tables.annotations.size(), tables.categories.size());
  }
  return join_tables(path, std::move(tables), problems);
}

std::optional<CocoFile> read_if_coco(const fs::path& path, Problems& problems) {
  CocoTables tables = CocoTables::parse(InputFile::open(path));
  if (is_complete(tables)) return join_tables(path, std::move(tables), problems);
  if (!tables.images.empty() && tables.annotations.empty())
    problems.note("{}: has no annotations, so its images are not used", path.string());
  return std::nullopt;
}

std::vector<int> match_categories(const CocoFile& coco, const std::vector<std::string>& names, Problems& problems) {
  const ClassIndex index(names);
  std::vector<int> classes;
  std::vector<std::size_t> in_order;
  std::vector<std::size_t> unknown;
  for (std::size_t i = 0; i < coco.categories.size(); ++i) {
    const CocoCategory& category = coco.categories[i];
    classes.push_back(index.find(category.name));
    if (category.has_boxes && classes[i] == kNoClass) unknown.push_back(i);
    // Roboflow puts a parent first, and other tools a background.
    if (i > 0 || category.has_boxes || coco.categories.size() != names.size() + 1) in_order.push_back(i);
  }
  if (unknown.empty()) return classes;

  const CocoCategory& first = coco.categories[unknown[0]];
  const std::string found =
      fmt::format("{}: {} of its categories, such as {}, have no class of that name", coco.path.string(),
                  unknown.size(), first.name.empty() ? first.id : excerpt(first.name));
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

void renumber_objects(CocoFile& coco, std::span<const int> classes) {
  for (CocoImage& image : coco.images) {
    for (CocoObject& object : image.objects) object.category = classes[object.category];
    std::erase_if(image.objects, [](const CocoObject& object) { return object.category == kNoClass; });
  }
}

}  // namespace nightglass
