#include "dataset/dataset.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <unordered_set>

#include "base/numeric.h"
#include "base/options.h"
#include "formats/image_list.h"
#include "formats/names.h"
#include "formats/text.h"
#include "formats/voc.h"
#include "nightglass/darknet.h"
#include "nightglass/system.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Paths = std::vector<fs::path>;

/// The task's names from a file, which also settles the number of classes if nothing else has.
std::vector<std::string> read_task_names(const fs::path& path, const std::string& source, Task& task,
                                         Problems& problems) {
  std::vector<std::string> warnings;
  std::vector<std::string> names = read_names(InputFile::open(path), task.classes, warnings);
  for (const std::string& warning : warnings) problems.warning("{}", warning);
  if (task.classes == 0) task.classes = static_cast<int>(names.size());
  if (std::ssize(names) != task.classes) {
    problems.error("{}{}", describe_name_count(path.string(), names.size(), source, task.classes), kOneNameEach);
  }
  names.resize(task.classes);
  return names;
}

std::string cite_entry(const fs::path& list, int line) {
  return line > 0 ? fmt::format("{}:{}", list.string(), line) : list.string();
}

/// A list's entries, and the folders that they may be relative to.
struct List {
  fs::path path;
  Paths folders;
  std::vector<ListEntry> entries{};

  List(const fs::path& data, const fs::path& list) : path(list), folders{list.parent_path(), data.parent_path()} {
    if (std::error_code ignored; !fs::is_directory(list, ignored)) {
      entries = read_image_list(list);
      return;
    }
    for (const fs::path& image : list_images(list)) entries.push_back({image.string(), 0});
  }

  Paths places(std::size_t index) const { return places_for(entries[index].written, folders); }

  std::string cite(std::size_t index) const { return cite_entry(path, entries[index].line); }

  /// The bytes of the folders that all entries start with, short of any image's own folder.
  std::size_t shared_folders() const {
    std::string_view shared = entries.front().written;
    const auto above = [](std::string_view text) {
      return text.substr(0, std::max<std::size_t>(text.find_last_of("/\\") + 1, 1) - 1);
    };
    for (const ListEntry& entry : entries) {
      std::string_view own = above(above(entry.written));
      while (own != shared) {
        std::string_view& longer = own.size() > shared.size() ? own : shared;
        longer = above(longer);
      }
    }
    return shared.size();
  }
};

std::string explain_missing_labels(const fs::path& image) {
  std::string message = "tried " + list_places(label_places(image));
  if (const fs::path other = fs::path(image).replace_extension(".json"); is_there(other)) {
    message += fmt::format(". {} has to be converted to lines of class x y width height", other.string());
  }
  return message;
}

std::optional<fs::path> find_with_ending(const Paths& places, std::span<const std::string> endings) {
  for (const fs::path& usual : places) {
    for (const std::string& ending : endings) {
      fs::path place = usual;
      if (is_there(place.replace_extension(ending))) return place;
    }
  }
  return std::nullopt;
}

std::optional<fs::path> find_voc(const fs::path& image) {
  return find_with_ending(voc_places(image), std::array{".xml"s, ".XML"s, image.extension().string() + ".xml"});
}

/// A resized image keeps its labels, but those of a turned one would be in the wrong places.
void check_voc_size(const fs::path& file, Size stated, Size image, Problems& problems) {
  if (stated == Size{} || image == Size{} || stated == image) return;
  const std::string sizes = fmt::format("{}: gives the size {}x{}, and the upright image is {}x{}", file.string(),
                                        stated.width, stated.height, image.width, image.height);
  if (stated == Size{image.height, image.width}) {
    problems.add(Severity::error, "labels of a turned image",
                 sizes + ". Correct the size, or remove the image's EXIF orientation if it was labelled without it");
  } else {
    problems.add(Severity::warning, "labels for another size, scaled to the image", sizes);
  }
}

/// Reads the examples of a list, each on whichever thread.
struct ExampleReader {
  const List& list;
  const std::optional<List>& difficult;
  const Task& task;
  const ListOptions& options;
  std::vector<std::string> names = with_numbers(task.names, task.classes);
  FileFinder finder{};
  std::size_t classless_bytes = 0;  // at the start of each entry

  /// Without an image if it is left out.
  Example read(std::size_t index, Problems& problems) const {
    const Paths places = list.places(index);
    Example example{.image = finder.find(places), .line = list.entries[index].line};
    try {
      if (options.decodes || !is_there(example.image)) decode_size(example);
      if (task.detector) add_truths(index, example, problems);
    } catch (const InputError& error) {
      std::string why = error.what();
      if (!is_there(example.image)) {
        if (places.size() > 1) why += ". Also tried " + list_places(std::span(places).subspan(1));
        why += hint_if_moved(list.entries[index].written, list.folders);
      }
      report_unreadable(list.path, example, why, problems);
      return {};
    }
    if (!task.detector && !add_class(index, example, problems)) return {};
    return example;
  }

  Size decode_size(Example& example) const {
    if (example.size == Size{}) {
      const Image image = Image::read(example.image, options.read);
      example.size = {image.width(), image.height()};
    }
    return example.size;
  }

  /// In /home/cat/set/bird/1.png, the folders above the dataset say nothing of a class. But in a list of one class, its
  /// folder is shared too.
  void skip_shared_folders() {
    const std::size_t shared = list.shared_folders();
    const auto has_class = [&](const ListEntry& entry) {
      return !classes_in_path(as_utf8(entry.written.substr(shared)), task.labels).empty();
    };
    if (std::ranges::any_of(list.entries, has_class)) classless_bytes = shared;
  }

  /// False if the image has no Pascal VOC file.
  bool add_voc_truths(Example& example, Problems& problems) const {
    const std::optional<fs::path> file = find_voc(example.image);
    if (!file) return false;
    VocLabels labels = read_voc(*file, names, [&] { return decode_size(example); }, problems);
    check_voc_size(*file, labels.size, example.size, problems);
    example.labelled = true;
    example.truths = std::move(labels.truths);
    example.difficult = std::move(labels.difficult);
    return true;
  }

  void add_truths(std::size_t index, Example& example, Problems& problems) const {
    if (const std::optional<fs::path> labels = find_labels(example.image)) {
      example.labelled = true;
      example.truths = read_labels(*labels, task.classes, problems);
    } else if (options.needs_labels && !add_voc_truths(example, problems)) {
      problems.add(
          Severity::warning, "images without a label file, taken as background",
          fmt::format("{}: {}: {}", list.cite(index), example.image.string(), explain_missing_labels(example.image)));
    }
    if (!difficult) return;
    // That list names images that need not exist, only to lead to their labels.
    for (const fs::path& place : difficult->places(index)) {
      if (const std::optional<fs::path> labels = find_labels(place)) {
        std::ranges::copy(read_labels(*labels, task.classes, problems), std::back_inserter(example.difficult));
        return;
      }
    }
    problems.add(Severity::warning, "entries of the difficult list without a label file",
                 fmt::format("{}: {}", difficult->cite(index), explain_missing_labels(difficult->places(index)[0])));
  }

  bool add_class(std::size_t index, Example& example, Problems& problems) const {
    if (task.labels.empty()) return true;  // their absence has been reported
    const ListEntry& entry = list.entries[index];
    const std::string path = entry.line > 0 ? as_utf8(entry.written.substr(classless_bytes))
                                            : example.image.lexically_relative(list.path).string();
    const std::vector<int> classes = classes_in_path(path, task.labels);
    example.labelled = classes.size() == 1;
    if (example.labelled) {
      example.class_id = classes[0];
    } else if (classes.empty()) {
      problems.add(Severity::warning, "images of no class, left out",
                   fmt::format("{}: {} contains none of the labels, such as {}, as a word of its own", list.cite(index),
                               path, excerpt(task.labels[0])));
    } else {
      problems.add(Severity::warning, "images of several classes, left out",
                   fmt::format("{}: {} contains both {} and {}; expected one label", list.cite(index), path,
                               excerpt(task.labels[classes[0]]), excerpt(task.labels[classes[1]])));
    }
    return example.labelled;
  }
};

std::optional<List> read_difficult_list(const DataFile& data, const fs::path& path, const List& images) {
  if (path.empty()) return std::nullopt;
  List list(data.path(), path);
  if (list.entries.size() != images.entries.size()) {
    fail<InputError>(
        "{}: has {} entries, and {} has {}; expected one difficult entry for each image, in the same order",
        path.string(), list.entries.size(), images.path.string(), images.entries.size());
  }
  return list;
}

void check_repeats(const Split& dataset, Problems& problems) {
  std::unordered_set<std::string> seen;
  for (const Example& example : dataset.examples) {
    // Normalising is slow, and few paths need it.
    const std::string path = example.image.generic_string();
    const bool is_normal = path.find("./") == path.npos && path.find("//") == path.npos;
    if (seen.insert(is_normal ? path : example.image.lexically_normal().generic_string()).second) continue;
    problems.add(Severity::warning, "images that are listed again, and count again",
                 fmt::format("{}: {}", cite_entry(dataset.list, example.line), example.image.string()));
  }
}

}  // namespace

std::string severity_name(Severity severity) {
  return std::array{"note", "warning", "error"}.at(static_cast<std::size_t>(severity));
}

std::string Problem::text() const {
  constexpr std::size_t kMostShown = 10;
  const std::string heading = severity_name(severity);
  const std::span shown = std::span(messages).first(std::min(messages.size(), kMostShown));
  if (kind.empty()) return fmt::format("{}: {}", heading, join(shown, "\n  "));
  return fmt::format("{}: {}: {} in all\n  {}{}", heading, kind, count, join(shown, "\n  "),
                     count > shown.size() ? fmt::format("\n  and {} more", count - shown.size()) : "");
}

Task read_task(const DataFile& data, const fs::path& names, const NetworkClasses& network, Problems& problems) {
  Task task{network.detector, network.classes};
  problems.attempt([&] {
    const int classes = data.count("classes").value_or(task.classes);
    if (task.classes == 0) task.classes = classes;
    if (classes == task.classes) return;
    problems.error("{}, and {} has {}; expected the same number", data.cite("classes"), network.cfg,
                   count_of(task.classes, "class"));
  });
  const std::string source = network.classes > 0 ? network.cfg : data.path().string();
  problems.attempt([&] {
    if (names.empty() && !data.has("names")) return;
    task.names = read_task_names(names.empty() ? data.file("names") : names, source, task, problems);
  });
  if (!task.detector) {
    problems.attempt([&] {
      const bool names_serve = !data.has("labels") && !task.names.empty();
      task.labels = names_serve ? task.names : read_task_names(data.file("labels"), source, task, problems);
    });
    if (task.names.empty()) task.names = task.labels;
  }
  if (!task.names.empty()) task.names = with_numbers(task.names, task.classes);
  return task;
}

Split read_list(const DataFile& data, const fs::path& list, const Task& task, const ListOptions& options,
                Problems& problems) {
  Split dataset{list, options.read};
  std::optional<List> images;
  std::optional<List> difficult;
  problems.attempt([&] {
    images.emplace(data.path(), list);
    difficult = read_difficult_list(data, options.difficult, *images);
  });
  if (!images) return dataset;

  dataset.listed = images->entries.size();
  std::vector<Example>& examples = dataset.examples;
  examples.resize(dataset.listed);
  ExampleReader reader{*images, difficult, task, options};
  if (!task.detector) reader.skip_shared_folders();
  // A label file alone is too little work for a job.
  const std::size_t per_job = options.decodes ? 1 : 32;
  std::vector<Problems> found(ceil_div(dataset.listed, per_job));  // apart, so that threads do not decide their order
  for_each_index(found.size(), thread_count(options.threads), options.decodes ? options.progress : nullptr,
                 [&](std::size_t job) {
                   for (std::size_t i = job * per_job; i < std::min(dataset.listed, (job + 1) * per_job); ++i)
                     examples[i] = reader.read(i, found[job]);
                 });
  std::erase_if(examples, [](const Example& example) { return example.image.empty(); });

  const bool has_wrong_boxes = std::ranges::any_of(found, &Problems::has_errors);
  for (Problems& some : found) problems.add(std::move(some));
  check_repeats(dataset, problems);
  const ListSummary summary = summarize(dataset, task);
  if (examples.empty()) {
    report_no_usable_image(dataset, problems);
  } else if (task.detector && options.needs_labels && summary.boxes == 0 && !has_wrong_boxes) {
    problems.error(
        "{}: no image has a box; {} tried. Expected a .txt file, or Pascal VOC's .xml, beside each image or in a "
        "labels folder",
        list.string(), examples.size());
  } else if (constexpr std::size_t kEnough = 4;
             summary.boxes >= kEnough && 2 * summary.boxes_over_edge > summary.boxes) {
    problems.warning(
        "{}: {} of its {} boxes reach outside their images, as corners would; expected centre x, centre y, width and "
        "height",
        list.string(), summary.boxes_over_edge, summary.boxes);
  }
  return dataset;
}

void report_unreadable(const fs::path& list, const Example& example, std::string_view why, Problems& problems) {
  problems.add(Severity::warning, "images that cannot be read, left out with their labels",
               fmt::format("{}: {}", cite_entry(list, example.line), why));
}

void report_no_usable_image(const Split& dataset, Problems& problems) {
  problems.error("{}: has no usable image; {} tried", dataset.list.string(), dataset.listed);
}

fs::path validation_list(const DataFile& data, const fs::path& given) {
  return given.empty() ? data.file("valid") : first_existing(std::array{given, data.path().parent_path() / given});
}

std::optional<fs::path> find_labels(const fs::path& image) {
  // Scripts append to the image's whole name, and so does Notepad where Windows hides extensions.
  const std::array endings{".txt"s, ".TXT"s, ".Txt"s, image.extension().string() + ".txt", ".txt.txt"s};
  return find_with_ending(label_places(image), endings);
}

ListSummary summarize(const Split& dataset, const Task& task) {
  const std::size_t images = dataset.examples.size();
  ListSummary summary{.path = dataset.list, .images = images, .left_out = dataset.listed - images};
  summary.classes.resize(task.classes);
  const auto row = [&](std::size_t id) -> ListSummary::Class& {
    if (id >= summary.classes.size()) summary.classes.resize(id + 1);
    return summary.classes[id];
  };
  for (const Example& example : dataset.examples) {
    if (!task.detector && example.labelled) ++row(example.class_id).images;
    if (task.detector && example.truths.empty()) ++summary.backgrounds;
    std::set<int> present;
    for (const Truth& truth : example.truths) {
      ++summary.boxes;
      ++row(truth.class_id).boxes;
      if (present.insert(truth.class_id).second) ++row(truth.class_id).images;
      if (is_over_edge(truth.box)) ++summary.boxes_over_edge;
    }
  }
  return summary;
}

std::vector<fs::path> read_listed_images(const fs::path& data, const fs::path& list) {
  return at_boundary([&] {
    const List listed(data, list);
    return find_entries(listed.entries, listed.folders);
  });
}

std::optional<std::vector<Truth>> read_truths(const fs::path& image) {
  return at_boundary([&]() -> std::optional<std::vector<Truth>> {
    const std::optional<fs::path> labels = find_labels(image);
    if (!labels) return std::nullopt;
    Problems problems;
    std::vector<Truth> truths = read_labels(*labels, 0, problems);
    problems.require_no_errors(fmt::format("{}: has wrong labels", image.string()));
    return truths;
  });
}

}  // namespace nightglass
