#include "dataset/dataset.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "formats/names.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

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

Task task_of(const Dataset& dataset) {
  return {dataset.detector, static_cast<int>(dataset.names.size()), dataset.names};
}

std::vector<std::size_t> order_by_name(const Split& split) {
  std::vector<std::string> names;
  names.reserve(split.examples.size());
  for (const Example& example : split.examples) names.push_back(example.image.filename().string());
  std::vector<std::size_t> order(names.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) {
    return names[a] != names[b] ? names[a] < names[b] : split.examples[a].image < split.examples[b].image;
  });
  return order;
}

void reject_late_names(const Dataset& dataset, const fs::path& names) {
  if (names.empty()) return;
  fail<ArgumentError>("names is {}, and {} has been read with its own. Give the names where the Dataset is read",
                      names.string(), dataset.path.string());
}

void protect(const Dataset& dataset, ProtectedInputs& inputs) {
  for (const fs::path& file : dataset.files) inputs.add(file);
  for (const Split* split : {&dataset.train, &dataset.valid, &dataset.test}) {
    for (const Example& example : split->examples) {
      inputs.add(example.image);
      inputs.add(example.label_file);
    }
  }
}

fs::path validation_list(const DataFile& data, const fs::path& given) {
  return given.empty() ? data.file("valid") : first_existing(std::array{given, data.path().parent_path() / given});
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

}  // namespace nightglass
