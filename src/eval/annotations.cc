#include "eval/annotations.h"

#include <algorithm>
#include <map>

#include "dataset/coco_file.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

Annotations read_annotations(const fs::path& path, const std::vector<std::string>& names, Problems& problems) {
  CocoFile coco = read_coco(path, problems);
  renumber_objects(coco, match_categories(coco, names, problems));
  Annotations result{path.string()};
  for (CocoImage& image : coco.images) {
    result.images.push_back({std::move(image.file_name), image.size});
    for (const auto& [class_id, box, area, crowd] : std::exchange(image.objects, {}))
      result.images.back().truths.push_back({class_id, {box[0], box[1], box[2], box[3]}, area, crowd});
  }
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
