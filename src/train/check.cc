#include "train/check.h"

#include <algorithm>
#include <array>

#include "base/options.h"
#include "formats/image_list.h"
#include "formats/model_files.h"
#include "formats/network.h"
#include "formats/text.h"
#include "formats/weights.h"
#include "nightglass/pull.h"
#include "train/augment.h"
#include "train/fit_checks.h"
#include "train/loss_settings.h"
#include "train/schedule.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// "net.cfg:2"
std::string place_of(const Section& section, std::string_view key) {
  return fmt::format("{}:{}", section.file(), section.line_of(key));
}

/// Returns the images in one iteration.
int check_batch(Section& net, Problems& problems) {
  const int batch = net.integer("batch", 1);
  const int subdivisions = net.integer("subdivisions", 1);
  if (batch == 1) {
    problems.error("{}: {} is a setting for detection; training needs several images at a time, such as batch=64",
                   place_of(net, "batch"), net.cite("batch"));
    return 1;
  }
  if (subdivisions > batch) {
    problems.warning("{}: subdivisions={} is more than {}. The batch used is {}, one image at a time",
                     place_of(net, "subdivisions"), subdivisions, net.cite("batch"), batch);
    return batch;
  }
  const int used = batch / subdivisions * subdivisions;
  if (used != batch) {
    problems.warning("{}: subdivisions={} does not divide {}. The batch used is {}", place_of(net, "subdivisions"),
                     subdivisions, net.cite("batch"), used);
  }
  return used;
}

void check_schedule(Section& net, const RunSettings& run, Problems& problems) {
  if (run.iterations && !net.has("max_batches")) return;
  const std::vector<int> steps = net.text("policy") == "steps" ? net.integers("steps") : std::vector<int>{};
  const int iterations = net.integer("max_batches", 1);
  if (!steps.empty() && std::ranges::min(steps) >= iterations) {
    problems.warning("{}: no step comes before {}, so the rate never falls. 80% and 90% of it are usual",
                     place_of(net, "steps"), net.cite("max_batches"));
  }
  if (net.integer("burn_in") >= iterations) {
    problems.warning("{}: burn_in={} is not below {}, so the rate never reaches learning_rate",
                     place_of(net, "burn_in"), net.integer("burn_in"), net.cite("max_batches"));
  }
}

void check_weights(Network& network, int batch, const CheckOptions& options, const RunSettings& run,
                   Problems& problems) {
  const InputFile file = InputFile::open(options.weights);
  const StartingWeights start = inspect_starting_weights(network, file);
  const int layers = static_cast<int>(network.layers.size());
  const std::string loaded = fmt::format(
      "Layers 0 to {} would be loaded{}", start.layers - 1,
      start.layers < layers ? fmt::format(", and the other {} start from random values", layers - start.layers) : "");
  if (file.size() < start.needed_bytes) {
    problems.note("{}: is a backbone file. {}", file.name(), loaded);
  } else if (file.size() > start.needed_bytes) {
    const std::string origin =
        start.other_classes ? fmt::format("this network with classes={}", *start.other_classes) : "another model";
    problems.warning("{}: has {} bytes, and {} needs {}, so it belongs to {}. {}", file.name(), file.size(),
                     network.cfg_name, start.needed_bytes, origin, loaded);
  } else if (batch > 1 && !options.clear) {
    // Only this network's own weights can be a run to go on with.
    Section& net = network.cfg.net;
    const std::uint64_t iteration = start.seen / batch;
    const int last = run.iterations.value_or(net.integer("max_batches"));
    if (last > 0 && std::cmp_greater_equal(iteration, last)) {
      problems.error(
          "{}: is at iteration {}, and {} has {}, so nothing is left to train. To fine-tune, reset the counter with "
          "--clear; to go on, raise max_batches",
          file.name(), iteration, run.iterations ? "the run" : network.cfg_name,
          run.iterations ? fmt::format("{} iterations", last) : net.cite("max_batches"));
    } else if (iteration > 0) {
      problems.note("{}: training would go on from iteration {} of {}. --clear starts from 0", file.name(), iteration,
                    last);
    }
  }
}

/// What the dataset has to suit.
struct Requirements {
  NetworkClasses network{};
  std::size_t most_boxes = 0;  ///< In one image; 0 if it is not known.
  std::string most_boxes_source{};
  std::optional<BoxNeeds> boxes{};
};

/// From the text alone, so that a cfg whose layers do not fit together still serves to check the labels.
Requirements requirements_of(Cfg& cfg) {
  Requirements requirements;
  requirements.network.detector = false;
  requirements.network.cfg = cfg.net.file();
  for (Section& layer : cfg.layers) {
    if (std::ranges::count(std::array{"yolo"sv, "Gaussian_yolo"sv, "region"sv, "detection"sv}, layer.name()) == 0)
      continue;
    requirements.network.detector = true;
    requirements.network.classes = layer.integer("classes", 1);
    requirements.network.cfg = place_of(layer, "classes");
    requirements.most_boxes = std::max(0, layer.integer("max"));
    requirements.most_boxes_source = fmt::format("{} has {}", layer.file(), layer.cite("max"));
  }
  return requirements;
}

std::optional<Requirements> check_model(const fs::path& model, const CheckOptions& options, const RunSettings& run,
                                        Problems& problems) {
  std::optional<InputFile> file;
  std::optional<Cfg> cfg;
  std::optional<Network> network;
  std::optional<Requirements> requirements;
  problems.attempt([&] {
    file = find_model(model, {}, {}).cfg.file;
    cfg = read_cfg(*file);
    network = read_network(*file, options.size);
  });
  int batch = 0;
  if (cfg) {
    Cfg& text = network ? network->cfg : *cfg;
    problems.attempt([&] { batch = check_batch(text.net, problems); });
    problems.attempt([&] { check_schedule(text.net, run, problems); });
    if (network) {
      problems.attempt([&] { const Schedule schedule(text.net, run.iterations); });
      problems.attempt([&] { Augmentation::read(text); });
      problems.attempt([&] { loss_layers(*network); });
      problems.attempt([&] {
        for (const std::string& warning : ignored_training_keys(text)) problems.warning("{}", warning);
      });
    }
    problems.attempt([&] { requirements = requirements_of(text); });
    for (const std::string& warning : text.warnings()) problems.warning("{}", warning);
  }
  if (network && requirements && requirements->network.detector && !run.tile)
    problems.attempt([&] { requirements->boxes = BoxNeeds::of(*network); });
  if (network && requirements && !requirements->network.detector) {
    requirements->network.classes = network->classes;
    if (network->classes == 0) {
      problems.error("{}: ends in a feature map; expected a [yolo], [region] or [softmax] layer", network->cfg_name);
      requirements.reset();
    }
  }
  if (options.weights.empty()) return requirements;
  problems.attempt([&] {
    if (network) return check_weights(*network, batch, options, run, problems);
    InputFile::open(options.weights).reject_wrong_file_type("a weights file");
    problems.note("{}: can be checked against the cfg only when that is right", options.weights.string());
  });
  return requirements;
}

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

/// What training derives from a model to start from, such as its classes and its batch, need not suit the dataset.
std::optional<Requirements> check_starting_model(const fs::path& model, const CheckOptions& options,
                                                 Problems& problems) {
  std::optional<Requirements> requirements;
  problems.attempt([&] {
    Network network = read_network(find_model(model, {}, {}).cfg.file, options.size);
    for (const std::string& warning : network.warnings) problems.warning("{}", warning);
    requirements = requirements_of(network.cfg);
    if (requirements->network.detector) requirements->boxes = BoxNeeds::of(network);
    requirements->network.classes = network.classes;
    if (!options.weights.empty()) check_weights(network, 0, options, {}, problems);
  });
  return requirements;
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
