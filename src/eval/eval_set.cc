// The images that a model is measured on, and how its classes meet theirs.

#include <algorithm>
#include <array>
#include <numeric>

#include "base/options.h"
#include "dataset/hold_out.h"
#include "eval/evaluate.h"
#include "formats/model_files.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

void check_model(const ModelInfo& model, const EvaluateOptions& options) {
  if (model.names.empty()) fail<ArgumentError>("{} gives neither boxes nor classes to evaluate", model.name);
  if (!model.detector && options.tile) fail<ArgumentError>("{} is a classifier; tiles are for detectors", model.name);
  if (!model.detector && !(options.annotations.empty() && options.plots.empty())) {
    fail<ArgumentError>("{} is a classifier; annotations and plots are for detectors", model.name);
  }
}

std::vector<int> same_numbers(std::size_t classes) {
  std::vector<int> numbers(classes);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// A model's class names, and what messages call them.
struct ModelNames {
  std::vector<std::string> names;
  std::string source;
  bool named = false;

  ModelNames(const ModelInfo& model, const fs::path& given)
      : names(model.names), source(model.names_file.empty() ? model.name : model.names_file.string()) {
    const auto classes = static_cast<int>(names.size());
    named = !model.names_file.empty() || names != with_numbers({}, classes);
    if (given.empty()) return;
    std::vector<std::string> warnings;
    names = read_names(InputFile::open(given), classes, warnings);
    source = given.string();
    named = true;
    if (std::ssize(names) != classes)
      fail<InputError>("{}{}", describe_name_count(source, names.size(), model.name, classes), kOneNameEach);
    names = with_numbers(names, classes);
  }

  /// For each of the model's classes, its place in `others`.
  std::vector<int> places_in(const std::vector<std::string>& others) const {
    if (names == others) return same_numbers(names.size());
    const ClassIndex index(names);
    std::vector<int> places(names.size(), kNoClass);
    for (int id = 0; id < std::ssize(others); ++id) {
      const int own = index.find(others[id]);
      if (own != kNoClass && (places[own] == kNoClass || names[own] == others[id])) places[own] = id;
    }
    return places;
  }
};

/// Names decide. The order serves for the rest if there are as many classes, and no name contradicts it.
void match_classes(const Dataset& dataset, const ModelNames& model, EvalSet& set) {
  const std::string path = dataset.path.string();
  const std::vector<std::string>& names = dataset.names;
  const std::size_t classes = model.names.size();
  set.class_of = same_numbers(classes);
  if (!dataset.named || !model.named) {
    if (!dataset.named) set.task = {dataset.detector, static_cast<int>(classes), model.names};
    if (dataset.named && names.size() == classes && classes > 1 && names != model.names) {
      // VOC and COCO files do not say how a model that was trained on them numbers their classes.
      const bool is_guess = dataset.format == "voc" || dataset.format == "coco";
      set.problems.add(
          is_guess ? Severity::warning : Severity::note, "",
          fmt::format(
              "{}: has no class names, so its classes are taken as {}, in that order. Give its names with --names",
              model.source, list_names(names)));
    }
    if (dataset.named ? names.size() == classes : names.size() <= classes) return;
    return set.problems.error("{}: has {}, and {} has {}. To match them by name, {}", path,
                              count_of(names.size(), "class"), model.source, classes,
                              dataset.named ? "give the model's names with --names" : "give the dataset a classes.txt");
  }
  const std::vector<int> places = model.places_in(names);
  std::vector<std::string> unknown = names;
  bool order_fits = names.size() == classes;
  for (int id = 0; id < std::ssize(places); ++id) {
    if (places[id] == kNoClass) continue;
    unknown[places[id]].clear();
    order_fits = order_fits && places[id] == id;
  }
  std::erase(unknown, "");
  if (order_fits) {
    if (unknown.empty()) return;
    // Darknet's coco.names spells a few of COCO's own in other words.
    return set.problems.add(4 * unknown.size() < classes ? Severity::note : Severity::warning, "",
                            fmt::format("{}: {} has no class called {}. They are matched by their order", path,
                                        model.source, list_names(unknown)));
  }
  set.class_of = places;
  if (unknown.size() == names.size()) {
    set.problems.error("{}: has the classes {}, and {} has none of them: {}. Give the same classes the same names",
                       path, list_names(names), model.source, list_names(model.names));
  } else if (!unknown.empty()) {
    set.problems.warning("{}: {} has no class called {}. What it cannot find counts as missed", path, model.source,
                         list_names(unknown));
  } else {
    set.problems.note("{}: its classes are matched by name with those of {}, which has {}", path, model.source,
                      classes > names.size() ? "others too" : "them in another order");
  }
}

/// A classifier is ranked over all its classes, so its examples take the model's numbers.
void renumber_for_classifier(const std::vector<std::string>& model_names, EvalSet& set) {
  if (set.task.detector || set.problems.has_errors() || set.class_of == same_numbers(set.task.names.size())) return;
  std::vector<int> numbers(set.task.names.size(), kNoClass);
  for (int id = 0; id < std::ssize(set.class_of); ++id) {
    if (set.class_of[id] != kNoClass) numbers[set.class_of[id]] = id;
  }
  if (std::ranges::count(numbers, kNoClass) > 0)
    return set.problems.error("{}: has classes that the classifier lacks", set.data.string());
  for (Example& example : set.dataset.examples) example.class_id = numbers[example.class_id];
  set.task = {false, static_cast<int>(model_names.size()), model_names};
  set.class_of = same_numbers(model_names.size());
}

void add_annotations(const EvaluateOptions& options, EvalSet& set) {
  if (options.annotations.empty()) return;
  set.problems.attempt([&] {
    set.annotations = read_annotations(options.annotations, set.task.names, set.problems);
    set.annotated = join_annotations(set.dataset, *set.annotations, set.problems);
  });
}

EvalSet read_data_file(const fs::path& path, const ModelInfo& model, const EvaluateOptions& options, ClassMatch match,
                       bool decodes) {
  EvalSet set{.data = path, .class_of = same_numbers(model.names.size())};
  Problems& problems = set.problems;
  const DataFile data = DataFile::read(path, problems);
  const std::string cfg = model.cfg.empty() ? model.name : model.cfg.string();
  set.task = read_task(data, options.names, {model.detector, static_cast<int>(model.names.size()), cfg}, problems);
  if (set.task.names.empty()) set.task.names = model.names;
  if (const ModelNames own(model, {}); own.named && match == ClassMatch::by_name) {
    const std::vector<int> places = own.places_in(set.task.names);
    if (places != set.class_of && std::ranges::count(places, kNoClass) == 0) {
      problems.warning("{}: has the names of {} in another order. The classes are matched by name", path.string(),
                       own.source);
      set.class_of = places;
    }
  }
  problems.attempt(
      [&] { set.top = options.top > 0 ? options.top : data.count("top").value_or(ClassifyOptions().top); });

  ListOptions list{.needs_labels = options.annotations.empty(),
                   .decodes = decodes,
                   .threads = model.threads,
                   .read = options.read,
                   .progress = options.progress};
  problems.attempt([&] {
    if (options.list.empty() && data.has("difficult")) list.difficult = data.file("difficult");
  });
  problems.attempt(
      [&] { set.dataset = read_list(data, validation_list(data, options.list), set.task, list, problems); });
  add_annotations(options, set);
  renumber_for_classifier(model.names, set);
  return set;
}

Split chosen_split(const Dataset& dataset, const std::string& name) {
  if (name != "all") return name == "train" ? dataset.train : (name == "test" ? dataset.test : dataset.valid);
  Split all{dataset.path};
  for (const Split* split : {&dataset.train, &dataset.valid, &dataset.test}) {
    if (!split->examples.empty()) all.read = split->read;
    all.listed += split->listed;
    all.examples.insert(all.examples.end(), split->examples.begin(), split->examples.end());
  }
  return all;
}

EvalSet eval_set_of(const Dataset& dataset, const ModelInfo& model, const SplitRecord& record,
                    const EvaluateOptions& options) {
  const std::string path = dataset.path.string();
  if (dataset.detector != model.detector) {
    fail<InputError>("{}: is labelled for a {}, and {} is none", path, dataset.detector ? "detector" : "classifier",
                     model.name);
  }
  const std::string split = options.split.empty() ? scored_split(dataset) : options.split;
  EvalSet set{.data = dataset.path,
              .task = task_of(dataset),
              .dataset = chosen_split(dataset, options.list.empty() ? split : "valid"),
              .top = options.top > 0 ? options.top : ClassifyOptions().top,
              .sources = dataset.files};
  set.problems.add(dataset.problems);
  if (set.dataset.examples.empty()) {
    set.problems.error("{}: has no {} split. Choose another with --split: train, valid, test or all", path, split);
  } else if (dataset.held_out && options.split.empty()) {
    set.problems.note("{}: the figures are for the images that are held out. --split all gives them for all", path);
  }
  if (split != "train" && split != "all") record.warn_of_trained(set.dataset, model.threads, set.problems);
  const ModelNames names(model, options.names);
  match_classes(dataset, names, set);
  add_annotations(options, set);
  renumber_for_classifier(names.names, set);
  set.problems.require_no_errors(fmt::format("{}: cannot be evaluated", path));
  return set;
}

/// Empty for a model that is no run on a dataset. None if it is one, and has lost its record.
std::optional<SplitRecord> record_of(const ModelInfo& model) {
  if (std::optional<SplitRecord> record = SplitRecord::beside({model.weights, model.cfg})) return record;
  std::error_code ignored;
  const bool is_run = fs::is_regular_file(model.cfg, ignored) && is_prepared(InputFile::open(model.cfg));
  return is_run ? std::nullopt : std::optional(SplitRecord());
}

/// Where the dataset holds images out, they are none that the model was trained on.
EvalSet eval_set_for(const Dataset& dataset, const ModelInfo& model, const std::optional<SplitRecord>& record,
                     const EvaluateOptions& options) {
  if (!record) {
    EvalSet set = eval_set_of(dataset, model, {}, options);
    if (dataset.held_out && options.split != "all") {
      set.problems.warning(
          "{}: has no {} beside it. If {} has changed since the run, some of these images may have been trained on",
          model.cfg.string(), SplitRecord::kFileName, dataset.path.string());
    }
    return set;
  }
  const std::optional<Dataset> divided =
      options.split == "all"
          ? std::nullopt
          : hold_out_as_recorded(dataset, *record, {.threads = model.threads, .progress = options.progress});
  return eval_set_of(divided ? *divided : dataset, model, *record, options);
}

/// Whether the images that are asked for can be had only from the dataset's files.
bool needs_reading_again(const Dataset& dataset, const EvaluateOptions& options) {
  // A test split that serves for validation has lost its name.
  return !options.list.empty() || (options.split == "test" && dataset.test.examples.empty() && !dataset.held_out);
}

/// Reads no more of it than is measured on.
EvalSet read_from_files(const fs::path& path, const ModelInfo& model, const EvaluateOptions& options) {
  const std::optional<SplitRecord> record = record_of(model);
  DatasetRequest request{.options = {options.names, model.threads, options.read, options.progress},
                         .own_names_win = true,
                         .split = options.split.empty() ? "scored" : options.split,
                         .list = options.list,
                         .decodes = false};
  if (!options.list.empty()) request.split.clear();
  if (request.split == "scored" && record) request.record = &*record;
  Problems problems;
  Dataset dataset = read_dataset(path, request, problems);
  // Errors may concern images that are left out anyway, and only decoding tells which those are.
  if (problems.has_errors() && !dataset.format.empty()) {
    request.decodes = true;
    problems = {};
    dataset = read_dataset(path, request, problems);
  }
  problems.require_no_errors(fmt::format("{}: cannot be evaluated", path.string()));
  dataset.problems = problems.sorted();
  if (request.record != nullptr) return eval_set_of(dataset, model, *request.record, options);
  return eval_set_for(dataset, model, record, options);
}

}  // namespace

void check_evaluation(const EvaluateOptions& options) {
  constexpr int kMostPoints = 100'000;
  require_fraction("iou", options.iou);
  require_fraction("threshold", options.threshold);
  require_range("top", options.top, 0, limits::kClasses);
  if (options.points != 0) require_range("points", options.points, 2, kMostPoints);
  if (std::ranges::count(std::array<std::string_view, 5>{"", "train", "valid", "test", "all"}, options.split) == 0)
    fail<ArgumentError>("split is {}; expected train, valid, test or all", excerpt(options.split));
  if (!options.split.empty() && !options.list.empty())
    fail<ArgumentError>("both split and list say which images to evaluate on; expected one of them");
}

EvalSet read_eval_set(const Dataset& dataset, const ModelInfo& model, const EvaluateOptions& options) {
  check_evaluation(options);
  check_model(model, options);
  if (needs_reading_again(dataset, options)) return read_from_files(dataset.path, model, options);
  return eval_set_for(dataset, model, record_of(model), options);
}

EvalSet read_validation_set(const Dataset& dataset, const ModelInfo& model, const EvaluateOptions& options) {
  if (needs_reading_again(dataset, options)) return read_eval_set(dataset, model, options);
  check_evaluation(options);
  check_model(model, options);
  return eval_set_of(dataset, model, {}, options);
}

EvalSet read_eval_set(const fs::path& data, const ModelInfo& model, const EvaluateOptions& options, ClassMatch match) {
  check_evaluation(options);
  check_model(model, options);
  if (!is_data_file(data) || !options.split.empty()) return read_from_files(data, model, options);
  EvalSet set = read_data_file(data, model, options, match, false);
  // Errors may concern images that are left out anyway, and only decoding tells which those are.
  if (set.problems.has_errors()) set = read_data_file(data, model, options, match, true);
  set.problems.require_no_errors(fmt::format("{}: cannot be evaluated", data.string()));
  if (const std::optional<SplitRecord> record = record_of(model))
    record->warn_of_trained(set.dataset, model.threads, set.problems);
  return set;
}

}  // namespace nightglass
