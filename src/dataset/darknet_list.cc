// The images of a list that a .data file names, found as Darknet finds them.

#include <algorithm>
#include <iterator>

#include "dataset/examples.h"
#include "formats/image_list.h"
#include "formats/text.h"
#include "nightglass/darknet.h"
#include "nightglass/system.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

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

/// Reads the examples of a list, each on whichever thread.
struct ListReader {
  const List& list;
  const std::optional<List>& difficult;
  const Task& task;
  const ListOptions& options;
  LabelReader labels{task, options};
  FileFinder finder{};
  std::size_t classless_bytes = 0;  // at the start of each entry

  /// Without an image if it is left out.
  Example read(std::size_t index, Fingerprint* fingerprint, Problems& problems) const {
    const Paths places = list.places(index);
    Example example{.image = finder.find(places), .line = list.entries[index].line};
    try {
      if (options.decodes || !is_there(example.image)) decode_example(example, options.read, fingerprint);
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

  /// In /home/cat/set/bird/1.png, the folders above the dataset say nothing of a class. But in a list of one class, its
  /// folder is shared too.
  void skip_shared_folders() {
    const std::size_t shared = list.shared_folders();
    const auto has_class = [&](const ListEntry& entry) {
      return !classes_in_path(as_utf8(entry.written.substr(shared)), task.labels).empty();
    };
    if (std::ranges::any_of(list.entries, has_class)) classless_bytes = shared;
  }

  void add_truths(std::size_t index, Example& example, Problems& problems) const {
    std::optional<fs::path> file = find_labels(example.image);
    if (!file && options.needs_labels) file = find_voc(example.image);
    example.label_file = file.value_or("");
    if (file || options.needs_labels) labels.read(list.path, example, problems);
    if (!difficult) return;
    // That list names images that need not exist, only to lead to their labels.
    for (const fs::path& place : difficult->places(index)) {
      if (const std::optional<fs::path> found = find_labels(place)) {
        std::ranges::copy(read_labels(*found, task.classes, problems), std::back_inserter(example.difficult));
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

}  // namespace

Split read_list(const DataFile& data, const fs::path& list, const Task& task, const ListOptions& options,
                Problems& problems) {
  Split split{list, options.read};
  std::optional<List> images;
  std::optional<List> difficult;
  problems.attempt([&] {
    images.emplace(data.path(), list);
    difficult = read_difficult_list(data, options.difficult, *images);
  });
  if (!images) return split;

  ListReader reader{*images, difficult, task, options};
  if (!task.detector) reader.skip_shared_folders();
  Problems found;
  add_examples(split, images->entries.size(), options, found,
               [&](std::size_t index, Fingerprint* print, Problems& own) { return reader.read(index, print, own); });
  check_split(split, task, options, found);
  problems.add(std::move(found));
  return split;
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
