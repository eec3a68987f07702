#include "train/check.h"

#include <algorithm>

#include "base/options.h"
#include "formats/paths.h"
#include "formats/text.h"
#include "nightglass/pull.h"
#include "train/model_checks.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

void check_backup(const DataFile& data, Problems& problems) {
  if (!data.has("backup")) return;
  std::error_code ignored;
  const fs::path folder = first_existing(data.places("backup"));
  fs::path existing = folder.has_filename() ? folder : folder.parent_path();
  const auto is_there = [&](const fs::path& path) { return fs::exists(fs::symlink_status(path, ignored)); };
  while (existing.has_relative_path() && !is_there(existing)) existing = existing.parent_path();
  if (existing.empty()) existing = ".";

  if (!fs::is_directory(existing, ignored)) {
    problems.error("{} cannot be a folder, because {} is a file. Name another", data.cite("backup"), existing.string());
  } else if (const std::error_code refusal = os::write_refusal(existing)) {
    problems.error("{} cannot be written: {}: {}", data.cite("backup"), existing.string(), refusal.message());
  } else if (!is_there(folder)) {
    problems.note("{} does not exist yet, and can be created", data.cite("backup"));
  }
}

void check_training_list(const Split& train, const Task& task, const Requirements& requirements, Problems& problems) {
  const ListSummary summary = summarize(train, task);
  const bool has_any = std::ranges::any_of(summary.classes, [](const auto& row) { return row.images > 0; });
  for (std::size_t id = 0; has_any && id < summary.classes.size(); ++id) {
    if (summary.classes[id].images > 0) continue;
    problems.add(Severity::warning, "classes without an example to learn from",
                 fmt::format("{}: class {}{}", train.list.string(), id,
                             id < task.names.size() ? " (" + task.names[id] + ")" : ""));
  }
  for (const Example& example : train.examples) {
    if (requirements.most_boxes == 0 || example.truths.size() <= requirements.most_boxes) continue;
    problems.add(Severity::warning, "images with more boxes than training takes",
                 fmt::format("{}: has {} boxes, and {}", example.image.string(), example.truths.size(),
                             requirements.most_boxes_source));
  }
  if (!requirements.boxes) return;
  check_anchors(*requirements.boxes, train, problems);
  check_box_sizes(*requirements.boxes, train, task, problems);
}

void add_as_warnings(const Problems& unused, Problems& problems) {
  for (const Problem& problem : unused.sorted()) {
    for (const std::string& message : problem.messages)
      problems.add(std::min(problem.severity, Severity::warning), problem.kind, message);
  }
}

void check_lists(DataFile data, const Requirements& requirements, const CheckOptions& options,
                 const std::optional<RunSettings>& run, CheckedFiles& checked) {
  CheckReport& report = checked.report;
  Problems& problems = checked.problems;
  // Darknet opens the names and the valid list only to evaluate, so many .data files name some that do not exist.
  Problems unused;
  if (run && !run->uses_names && data.has("names")) unused.attempt([&] { data.file("names"); });
  if (unused.has_errors()) data.erase("names");
  const Task task = read_task(data, options.names, requirements.network, problems);
  for (const char* key : {"names", "labels", "difficult"}) {
    if (data.has(key)) checked.inputs.push_back(first_existing(data.places(key)));
  }

  ListOptions list_options{.threads = options.threads, .read = options.read, .progress = options.progress};
  const auto report_on = [&](const char* key, const Split& dataset) {
    report.lists.push_back(summarize(dataset, task));
    report.lists.back().key = key;
    checked.inputs.push_back(dataset.list);
    for (const Example& example : dataset.examples) checked.inputs.push_back(example.image);
  };
  Split& train = checked.train;
  std::vector<Fingerprint> trained;
  std::vector<Fingerprint> scored;
  problems.attempt([&] {
    list_options.fingerprints = &trained;
    train = read_list(data, data.file("train"), task, list_options, problems);
    check_training_list(train, task, requirements, problems);
    report_on("train", train);
  });

  const bool needs_valid = run && run->uses_valid;
  Problems& of_valid = !run || needs_valid ? problems : unused;
  of_valid.attempt([&] {
    if (!data.has("valid")) {
      return of_valid.add(needs_valid ? Severity::error : Severity::note, "",
                          fmt::format("{}: has no valid entry, so there is no list to evaluate on{}",
                                      data.path().string(), needs_valid ? ". Add a line valid=LIST" : ""));
    }
    of_valid.attempt([&] { list_options.difficult = data.has("difficult") ? data.file("difficult") : ""; });
    const fs::path list = data.file("valid");
    const bool is_train = list == train.list && list_options.difficult.empty();
    list_options.fingerprints = &scored;
    const Split valid = is_train ? train : read_list(data, list, task, list_options, of_valid);
    Problems overlap;
    check_overlap(pictures_of(train, trained), pictures_of(valid, is_train ? trained : scored), "validation", overlap);
    // Darknet's tutorials evaluate on the training images, so that much is meant.
    std::vector<Problem> shared = overlap.sorted();
    if (!shared.empty() && shared[0].count == valid.examples.size()) {
      of_valid.note("{}: all its images are also trained on, so figures on it will flatter the model. {}",
                    list.string(), shared[0].messages[0]);
    } else {
      of_valid.add(std::move(shared));
    }
    report_on("valid", valid);
  });
  add_as_warnings(unused, problems);

  report.format = "darknet";
  report.detector = task.detector;
  report.names = task.names;
  std::size_t classes = task.classes;
  for (const ListSummary& list : report.lists) classes = std::max(classes, list.classes.size());
  for (ListSummary& list : report.lists) list.classes.resize(classes);
  while (report.names.size() < classes) report.names.push_back(std::to_string(report.names.size()));
}

CheckReport report_of(const Dataset& dataset, const Problems& problems) {
  CheckReport report{!problems.has_errors(), problems.sorted(), dataset.detector, dataset.names};
  report.format = dataset.format;
  report.held_out = dataset.held_out;
  for (const auto& [key, split] :
       {std::pair{"train", &dataset.train}, {"valid", &dataset.valid}, {"test", &dataset.test}}) {
    if (!split->list.empty()) report.lists.emplace_back(summarize(*split, task_of(dataset))).key = key;
  }
  return report;
}

CheckReport check_read_dataset(const Dataset& dataset, const fs::path& model, const CheckOptions& options,
                               Problems& problems) {
  require_range("threads", options.threads, 0, limits::kThreads);
  check_size(options.size);
  const Task task = task_of(dataset);
  const std::string path = dataset.path.string();
  if (dataset.train.examples.empty() && !problems.has_errors())
    problems.warning("{}: has no training split, so it serves only to evaluate on", path);
  std::optional<Requirements> requirements;
  if (!model.empty()) {
    CheckOptions located = options;
    located.weights = locate(options.weights, Needs::weights);
    requirements = check_starting_model(locate(model, Needs::cfg), located, problems);
  }
  if (requirements && !dataset.names.empty()) {
    const NetworkClasses& network = requirements->network;
    if (network.detector != dataset.detector) {
      problems.error("{}: is labelled for a {}, and {} is none", path, dataset.detector ? "detector" : "classifier",
                     network.cfg);
    } else if (network.classes != task.classes) {
      problems.note("{}: has {}. Training on {} changes that to {}", network.cfg, count_of(network.classes, "class"),
                    path, task.classes);
    }
  }
  check_training_list(dataset.train, task, requirements.value_or(Requirements{}), problems);

  return report_of(dataset, problems);
}

}  // namespace

CheckedFiles check_for_training(const fs::path& data, const fs::path& cfg, const CheckOptions& options,
                                const std::optional<RunSettings>& run) {
  check_size(options.size);
  CheckedFiles checked;
  Problems& problems = checked.problems;
  std::optional<Requirements> requirements = check_model(cfg, options, run.value_or(RunSettings{}), problems);
  problems.attempt([&] {
    const DataFile file = DataFile::read(data, problems);
    if (!run || run->uses_backup) check_backup(file, problems);
    for (const char* period : {"saveweights", "savelast"}) problems.attempt([&] { file.count(period); });
    if (!requirements) requirements.emplace().network.detector = !file.has("labels");
    check_lists(file, *requirements, options, run, checked);
  });
  checked.report.ok = !problems.has_errors();
  checked.report.problems = problems.sorted();
  return checked;
}

CheckedFiles check_for_training(const Dataset& dataset, const fs::path& cfg, const CheckOptions& options,
                                const RunSettings& run) {
  CheckedFiles checked{.train = dataset.train, .inputs = dataset.files};
  Problems& problems = checked.problems;
  problems.add(dataset.problems);
  const std::string path = dataset.path.string();
  if (dataset.train.examples.empty()) problems.error("{}: has no training split", path);
  if (run.uses_valid && dataset.valid.examples.empty()) problems.error("{}: has no images to evaluate on", path);
  if (const std::optional<Requirements> requirements = check_model(cfg, options, run, problems)) {
    const NetworkClasses& network = requirements->network;
    if (network.classes != std::ssize(dataset.names)) {
      problems.error("{}: has {}, and {} has {}; expected the same number", path,
                     count_of(dataset.names.size(), "class"), network.cfg, network.classes);
    }
    check_training_list(dataset.train, task_of(dataset), *requirements, problems);
  }
  for (const Split* split : {&dataset.train, &dataset.valid, &dataset.test}) {
    for (const Example& example : split->examples) checked.inputs.push_back(example.image);
  }
  checked.report = report_of(dataset, problems);
  return checked;
}

CheckReport check_dataset(const Dataset& dataset, const fs::path& cfg, const CheckOptions& options) {
  return at_boundary([&] {
    reject_late_names(dataset, options.names);
    Problems problems;
    problems.add(dataset.problems);
    return check_read_dataset(dataset, cfg, options, problems);
  });
}

CheckReport check_dataset(const fs::path& data, const fs::path& cfg, const CheckOptions& options) {
  return at_boundary([&] {
    if (cfg.empty() || !is_data_file(data)) {
      Problems problems;
      const Dataset dataset =
          read_dataset(data, {{options.names, options.threads, options.read, options.progress}}, problems);
      return check_read_dataset(dataset, cfg, options, problems);
    }
    require_range("threads", options.threads, 0, limits::kThreads);
    CheckOptions located = options;
    located.weights = locate(options.weights, Needs::weights);
    return check_for_training(data, locate(cfg, Needs::cfg), located).report;
  });
}

}  // namespace nightglass
