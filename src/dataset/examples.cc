#include "dataset/examples.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/numeric.h"
#include "base/options.h"
#include "formats/text.h"
#include "formats/voc.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Paths = std::vector<fs::path>;

std::optional<fs::path> find_with_ending(const Paths& places, std::span<const std::string> endings) {
  for (const fs::path& usual : places) {
    for (const std::string& ending : endings) {
      fs::path place = usual;
      if (is_there(place.replace_extension(ending))) return place;
    }
  }
  return std::nullopt;
}

void check_repeats(const Split& split, Problems& problems) {
  std::unordered_set<std::string> seen;
  for (const Example& example : split.examples) {
    // Normalising is slow, and few paths need it.
    const std::string path = example.image.generic_string();
    const bool is_normal = path.find("./") == path.npos && path.find("//") == path.npos;
    if (seen.insert(is_normal ? path : example.image.lexically_normal().generic_string()).second) continue;
    problems.add(Severity::warning, "images that are listed again, and count again",
                 fmt::format("{}: {}", cite_entry(split.list, example.line), example.image.string()));
  }
}

/// Rows of four fractions in another convention are right one by one, and only all together give it away.
void check_convention(const Split& split, Problems& problems) {
  constexpr float kSlack = 0.01F;
  std::size_t boxes = 0;
  std::size_t over_edge = 0;
  std::size_t far_over_edge = 0;
  bool fit_as_corners = true;
  bool fit_from_top_left = true;
  const Example* witness = nullptr;
  for (const Example& example : split.examples) {
    if (lower_case(example.label_file.extension().string()) != ".txt") continue;
    for (const auto& [class_id, box] : example.truths) {
      ++boxes;
      fit_as_corners = fit_as_corners && box.width > box.x && box.height > box.y;
      fit_from_top_left = fit_from_top_left && std::max(box.x + box.width, box.y + box.height) <= 1 + kSlack;
      if (!is_over_edge(box)) continue;
      ++over_edge;
      far_over_edge += is_over_edge({box.x, box.y, box.width - 2 * kSlack, box.height - 2 * kSlack}) ? 1 : 0;
      if (witness == nullptr) witness = &example;
    }
  }
  const char* meant = nullptr;
  if (boxes >= 4 && 2 * over_edge > boxes) meant = "corners";
  if (far_over_edge >= 3 && fit_from_top_left) meant = "left, top, width and height";
  if (far_over_edge >= 3 && fit_as_corners) meant = "corners";
  if (meant == nullptr) return;
  problems.warning(
      "{}: {} of its {} boxes reach outside their images, as {} would; expected centre x, centre y, width and height. "
      "One is in {}",
      split.list.string(), over_edge, boxes, meant, witness->label_file.string());
}

}  // namespace

std::string cite_entry(const fs::path& list, int line) {
  return line > 0 ? fmt::format("{}:{}", list.string(), line) : list.string();
}

std::string explain_missing_labels(const fs::path& image, bool voc) {
  std::string message = "tried " + list_places(voc ? voc_places(image) : label_places(image));
  if (const fs::path other = fs::path(image).replace_extension(".json"); is_there(other)) {
    message += fmt::format(". {} has to be converted to lines of class x y width height", other.string());
  }
  return message;
}

std::optional<fs::path> find_labels(const fs::path& image) {
  // Scripts append to the image's whole name, and so does Notepad where Windows hides extensions.
  const std::array endings{".txt"s, ".TXT"s, ".Txt"s, image.extension().string() + ".txt", ".txt.txt"s};
  return find_with_ending(label_places(image), endings);
}

std::optional<fs::path> find_voc(const fs::path& image) {
  return find_with_ending(voc_places(image), std::array{".xml"s, ".XML"s, image.extension().string() + ".xml"});
}

bool is_voc_file(const fs::path& path) {
  return lower_case(path.extension().string()) == ".xml";
}

Size decode_example(Example& example, const ReadOptions& read, Fingerprint* fingerprint) {
  if (example.size == Size{}) {
    const Image image = Image::read(example.image, read);
    example.size = {image.width(), image.height()};
    if (fingerprint != nullptr) *fingerprint = Fingerprint::of(image);
  }
  return example.size;
}

LabelReader::LabelReader(const Task& task, const ListOptions& options)
    : classes_(with_numbers(task.names, task.classes)), options_(options) {}

void LabelReader::read(const fs::path& list, Example& example, Problems& problems) const {
  const fs::path& file = example.label_file;
  example.labelled = !file.empty();
  if (file.empty()) {
    problems.add(Severity::warning, "images without a label file, taken as background",
                 fmt::format("{}: {}: {}", cite_entry(list, example.line), example.image.string(),
                             explain_missing_labels(example.image, options_.voc)));
  } else if (is_voc_file(file)) {
    VocLabels labels = read_voc(file, classes_, [&] { return decode_example(example, options_.read); }, problems);
    if (example.size == Size{}) example.size = labels.size;
    check_stated_size(example, labels.size, example.size, problems);
    example.truths = std::move(labels.truths);
    example.difficult = std::move(labels.difficult);
  } else {
    example.truths = read_labels(file, static_cast<int>(classes_.names().size()), problems, options_.rows);
  }
}

void take_coco_boxes(const CocoImage& image, Example& example, Problems& problems) {
  const auto place = [&] { return fmt::format("{}: {}", example.label_file.string(), image.file_name); };
  const Size size = image.has_size() ? image.size : example.size;
  if (example.size == Size{}) example.size = size;
  check_stated_size(example, size, example.size, problems);
  example.labelled = true;
  for (const CocoObject& object : image.objects) {
    const auto [left, top, width, height] = object.box;
    const CenterBox box{static_cast<float>((left + width / 2) / size.width),
                        static_cast<float>((top + height / 2) / size.height), static_cast<float>(width / size.width),
                        static_cast<float>(height / size.height)};
    if (const bool is_void = box.width * box.height == 0; is_void || !touches_image(box)) {
      problems.add(Severity::warning,
                   is_void ? "boxes of no size, skipped" : "boxes wholly outside their image, skipped",
                   fmt::format("{}: has the bbox {}", place(), join(object.box, ", ")));
    } else if (object.crowd) {
      example.crowds.push_back({object.category, box});
    } else {
      example.truths.push_back({object.category, box});
      const double scale = 1.0 * example.size.width / size.width * example.size.height / size.height;
      example.areas.push_back(static_cast<float>(object.area * scale));
    }
  }
}

void add_examples(Split& split, std::size_t count, const ListOptions& options, Problems& problems,
                  FunctionRef<Example(std::size_t, Fingerprint*, Problems&)> read) {
  const std::size_t first = split.examples.size();
  std::vector<Example>& examples = split.examples;
  std::vector<Fingerprint>* prints = options.fingerprints;
  split.listed += count;
  examples.resize(first + count);
  if (prints != nullptr) prints->resize(first + count);
  // A label file alone is too little work for a job.
  const std::size_t per_job = options.decodes ? 1 : 32;
  std::vector<Problems> found(ceil_div(count, per_job));  // apart, so that threads do not decide their order
  for_each_index(found.size(), thread_count(options.threads), options.decodes ? options.progress : nullptr,
                 [&](std::size_t job) {
                   for (std::size_t i = job * per_job; i < std::min(count, (job + 1) * per_job); ++i)
                     examples[first + i] = read(i, prints != nullptr ? &(*prints)[first + i] : nullptr, found[job]);
                 });
  for (Problems& some : found) problems.add(std::move(some));

  std::size_t kept = first;
  for (std::size_t i = first; i < examples.size(); ++i) {
    if (examples[i].image.empty()) continue;
    if (prints != nullptr) (*prints)[kept] = (*prints)[i];
    std::swap(examples[kept++], examples[i]);
  }
  examples.resize(kept);
  if (prints != nullptr) prints->resize(kept);
}

void check_split(const Split& split, const Task& task, const ListOptions& options, Problems& problems) {
  const bool has_wrong_boxes = problems.has_errors();
  const auto has_boxes = [](const Example& example) { return !example.truths.empty(); };
  check_repeats(split, problems);
  if (split.examples.empty()) {
    report_no_usable_image(split, problems);
  } else if (task.detector && options.needs_labels && std::ranges::none_of(split.examples, has_boxes) &&
             !has_wrong_boxes) {
    problems.error(
        "{}: no image has a box; {} tried. Expected a .txt file, or Pascal VOC's .xml, beside each image or in a "
        "labels folder",
        split.list.string(), split.examples.size());
  } else {
    check_convention(split, problems);
  }
}

void report_unreadable(const fs::path& list, const Example& example, std::string_view why, Problems& problems) {
  problems.add(Severity::warning, "images that cannot be read, left out with their labels",
               fmt::format("{}: {}", cite_entry(list, example.line), why));
}

void check_stated_size(const Example& example, Size stated, Size image, Problems& problems) {
  if (stated == Size{} || image == Size{} || stated == image) return;
  const std::string sizes =
      fmt::format("{}: gives the size {}x{}, and the upright image is {}x{}: {}", example.label_file.string(),
                  stated.width, stated.height, image.width, image.height, example.image.string());
  // A resized image keeps its labels, but those of a turned one would be in the wrong places.
  if (stated == Size{image.height, image.width}) {
    problems.add(Severity::error, "labels of a turned image",
                 sizes + ". Correct the size, or give --ignore-exif if it was labelled without its EXIF orientation");
  } else {
    problems.add(Severity::warning, "labels for another size, scaled to the image", sizes);
  }
}

void report_no_usable_image(const Split& split, Problems& problems) {
  problems.error("{}: has no usable image; {} tried", split.list.string(), split.listed);
}

}  // namespace nightglass
