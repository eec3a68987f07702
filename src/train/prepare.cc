// From a dataset and a model to the files that a run begins with.

#include "train/prepare.h"

#include <algorithm>

#include "backend/registry.h"
#include "base/options.h"
#include "base/output.h"
#include "dataset/hold_out.h"
#include "formats/model_files.h"
#include "formats/weights.h"
#include "train/darknet_dataset.h"
#include "train/detection_heads.h"
#include "train/recipe.h"
#include "train/transfer_weights.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

struct StartingModel {
  ModelFiles files;
  Network network;
  int loaded_layers = 0;
  std::vector<std::string> names{};
};

StartingModel read_starting_model(const fs::path& model, const TrainOptions& options, Problems& problems) {
  const fs::path& weights = options.trainer.weights;
  const fs::path cfg = locate(model, weights.empty() ? Needs::model : Needs::cfg, options.pull);
  ModelFiles files = find_model(cfg, locate(weights, Needs::weights, options.pull), {});
  StartingModel start{files, read_network(files.cfg.file)};
  detection_heads(start.network);
  if (files.weights) {
    start.loaded_layers = inspect_starting_weights(start.network, files.weights->file).layers;
    attach_leading_weights(start.network, files.weights->file, start.loaded_layers);
    start.names = class_names(files, start.network).names;
  } else {
    problems.warning("{}. Without any, training starts from random values, which needs more pictures and time",
                     files.missing_weights);
  }
  for (const auto* warnings : {&files.warnings, &start.network.warnings}) {
    for (const std::string& warning : *warnings) problems.warning("{}", warning);
  }
  return start;
}

void check_preparation(const Dataset& dataset, const TrainOptions& options) {
  check_size(options.trainer.size);
  require_range("batch", options.batch, 0, limits::kBatch);
  if (options.batch == 1) fail<ArgumentError>("batch is 1; training needs at least 2 images at a time");
  if (options.trainer.iterations) require_range("iterations", *options.trainer.iterations, 1, Section::kLargestInteger);

  const std::string name = dataset.path.string();
  if (!dataset.detector)
    fail<InputError>("{}: is labelled for a classifier; expected boxes. A classifier trains from a .data file", name);
  if (dataset.train.examples.empty())
    fail<InputError>(
        "{}: has no training split, so it serves only to evaluate on. To train on it, call its split train", name);
  if (std::ranges::all_of(dataset.train.examples, [](const Example& example) { return example.truths.empty(); }))
    fail<InputError>("{}: has no labelled box to train on", name);
  if (dataset.valid.examples.empty())
    fail<InputError>("{}: has no picture to evaluate on. Add more pictures, or a validation split", name);
  for (const Example& example : dataset.train.examples) {
    for (const Truth& truth : example.truths) {
      if (truth.class_id >= 0 && truth.class_id < std::ssize(dataset.names)) continue;
      fail<ArgumentError>("{}: has class {}, and the dataset has {}", example.image.string(), truth.class_id,
                          count_of(dataset.names.size(), "name"));
    }
  }
}

/// A run's files would be taken for the dataset's by the next run, or for another model's by `detect`.
void require_own_folder(const fs::path& folder, const Dataset& dataset, const ModelFiles& model) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) return;
  const auto refuse = [&](std::string_view what) {
    fail<ArgumentError>("{}: {}. Choose another folder with --out, such as {}", folder.string(), what,
                        (folder / "run").lexically_normal().string());
  };
  const auto holds = [&](const fs::path& file) {
    return !file.empty() && fs::equivalent(folder, fs::absolute(file, ignored).parent_path(), ignored);
  };
  if (fs::equivalent(folder, dataset.path, ignored) ||
      (!fs::is_directory(dataset.path, ignored) && holds(dataset.path)))
    refuse("is the dataset's own folder");
  for (const Split* split : {&dataset.train, &dataset.valid, &dataset.test}) {
    if (std::ranges::any_of(split->examples, holds, &Example::image)) refuse("holds the dataset's pictures");
  }
  if (fs::equivalent(folder / fmt::format("{}.cfg", kPreparedName), model.cfg.path, ignored))
    refuse("holds the model to start from");
  if (is_there(folder / fmt::format("{}.weights", kPreparedName))) refuse("holds another model");
}

std::string starting_weights(const StartingModel& start, const Dataset& dataset, const Recipe& recipe,
                             std::uint64_t seed, Problems& problems) {
  // Mere numbers are the same classes only if there are as many.
  const bool comparable = dataset.named || dataset.names.size() == start.names.size();
  const ClassIndex index(start.names);
  std::vector<int> known;
  known.reserve(dataset.names.size());
  for (const std::string& name : dataset.names) known.push_back(comparable ? index.find_first(name) : kNoClass);
  Network target = read_network(InputFile::from_memory(start.network.cfg_name, std::as_bytes(std::span(recipe.cfg))));
  const std::vector<std::byte> bytes = transfer_weights(start.network, start.loaded_layers, target, known, seed);
  if (start.loaded_layers == std::ssize(target.layers)) {
    problems.note("{}: training starts from all its layers. It knows {} of the {}", start.files.weights->file.name(),
                  known.size() - std::ranges::count(known, kNoClass), count_of(known.size(), "class"));
  } else if (start.files.weights) {
    problems.note("{}: training starts from its layers 0 to {}, and the others start from random values",
                  start.files.weights->file.name(), start.loaded_layers - 1);
  }
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Refuses the folder, or gives other names to all in it that must not be lost.
void make_room(RunFolder& folder, const PreparedFiles& files, const Dataset& dataset, const std::string& cfg,
               const TrainOptions& options, int threads, Problems& problems) {
  folder.lock();
  const bool has_run = !folder.earlier_result().empty();
  if (!options.overwrite) folder.require_no_earlier_run(options.resume);
  for (const fs::path& path : folder.files_at_risk(0)) require_not_input(path);
  std::vector<fs::path> kept = files.foreign_files();
  if (!kept.empty() && !options.overwrite) {
    fail<InputError>(
        "{}: was edited, or is not from nightglass. Choose another folder with --out, or give --overwrite, which keeps "
        "the file under another name{}",
        kept.front().string(),
        !is_there(folder.weights("start"))
            ? ""
            : fmt::format(". To train from the edited files: nightglass train {} {} --weights {} --map",
                          folder.named(".data").string(), folder.named(".cfg").string(),
                          folder.weights("start").string()));
  }
  const fs::path cfg_path = folder.named(".cfg");
  const JobIdentity job = has_run ? JobIdentity::of(cfg_path, InputFile::from_memory("", std::as_bytes(std::span(cfg))),
                                                    dataset.names, dataset.train, threads)
                                  : JobIdentity{};
  // The earlier weights are of no use without their cfg and names.
  if (has_run && !folder.holds_run_of(job)) {
    for (const fs::path& path : {cfg_path, folder.named(".names")}) {
      if (is_there(path) && std::ranges::count(kept, path) == 0) kept.push_back(path);
    }
  }
  folder.back_up_earlier_run(job, {}, 0, problems);
  for (const fs::path& path : kept)
    problems.add(Severity::note, "files of an earlier run, kept under another name",
                 back_up_permanently(path).string());
}

/// It must outlast a power cut, as the weights do.
void write_record(std::string_view text, const RunFolder& folder) {
  write_file(folder.split_record(), std::as_bytes(std::span(text)), os::Durability::power_cut);
}

}  // namespace

fs::path prepared_folder(const TrainOptions& options) {
  return options.out.empty() ? "run" : options.out;
}

int save_period(int iterations) {
  return std::clamp(iterations / 100, 100, 1000);
}

Dataset read_for_training(const fs::path& path, const TrainOptions& options) {
  return Dataset::read(path, {options.names, options.trainer.threads, options.read, options.checking});
}

SplitRecord starting_record(const fs::path& model, const TrainOptions& options) {
  const fs::path in_folder = model / fmt::format("{}.cfg", kPreparedName);
  const fs::path cfg = model.extension() == ".cfg" ? model : fs::path(model) += ".cfg";
  return SplitRecord::beside({options.trainer.weights, in_folder, cfg}).value_or(SplitRecord());
}

PreparedRun prepare_run(const Dataset& dataset, const fs::path& model, SplitRecord record, const TrainOptions& options,
                        const RankPlacement& placement, int ranks, RunFolder& folder, Problems& problems) {
  check_preparation(dataset, options);
  StartingModel start = read_starting_model(model, options, problems);
  require_own_folder(folder.folder(), dataset, start.files);
  const RecipeRequest request{
      .name = start.files.name,
      .pretrained = start.loaded_layers > 0,
      .options = options,
      .device = open_device(placement.device, options.trainer.precision, placement.threads, Use::training),
      .ranks = ranks};
  const Recipe recipe = derive_recipe(start.network, dataset, request, problems);

  ProtectedInputs inputs{start.files.cfg.path};
  for (const std::optional<ModelFile>& file : {start.files.weights, start.files.names}) {
    if (file) inputs.add(file->path);
  }
  protect(dataset, inputs);
  PreparedFiles files(folder.folder(), placement.threads);
  files.add(folder.named(".cfg").filename(), recipe.cfg);
  files.add(folder.weights("start").filename(),
            starting_weights(start, dataset, recipe, options.trainer.seed, problems));
  add_darknet_dataset(dataset, folder.folder(), save_period(recipe.iterations), placement.threads, files, problems);
  record.warn_of_trained(dataset.valid, placement.threads, problems);
  record.add(dataset, placement.threads);
  files.add(SplitRecord::kFileName, record.text());
  make_room(folder, files, dataset, recipe.cfg, options, placement.threads, problems);
  files.write();
  return {folder.folder(),         folder.named(".data"), folder.named(".cfg"), folder.named(".names"),
          folder.weights("start"), recipe.size,           recipe.batch,         recipe.iterations};
}

void update_prepared_files(const Dataset& dataset, SplitRecord record, bool has_changed, int iterations, int threads,
                           const RunFolder& folder, Problems& problems) {
  record.warn_of_trained(dataset.valid, threads, problems);
  record.add(dataset, threads);
  const std::string text = record.text();
  if (!has_changed && read_if_present(folder.split_record()) == text) return;
  // This one must not lag behind, even if it was edited. It has lost none of its entries.
  if (SplitRecord::beside({folder.state()})) write_record(text, folder);

  ProtectedInputs inputs;
  protect(dataset, inputs);
  PreparedFiles files(folder.folder(), threads);
  files.add(SplitRecord::kFileName, text);
  add_darknet_dataset(dataset, folder.folder(), save_period(iterations), threads, files, problems);
  for (const fs::path& path : std::move(files).update())
    problems.add(Severity::warning, "files of the run that were edited, and do not follow the dataset", path.string());
}

void record_training(const JobIdentity& job, const RunFolder& folder) {
  std::optional<SplitRecord> record = SplitRecord::beside({folder.named(".cfg")});
  if (!record) return;
  for (const ExampleChecksums& example : job.examples) record->add_trained(example.image);
  write_record(record->text(), folder);
}

PreparedRun prepare(const Dataset& dataset, const fs::path& model, const TrainOptions& options) {
  return at_boundary([&] {
    reject_late_names(dataset, options.names);
    const std::vector<std::string> devices = listed_devices(options.trainer.device);
    const RankPlacement placement{devices.front(), thread_count(options.trainer.threads)};
    RunFolder folder(prepared_folder(options), std::string(kPreparedName));
    SplitRecord record = starting_record(model, options);
    const std::optional<Dataset> divided =
        hold_out_as_recorded(dataset, record, {.threads = placement.threads, .progress = options.checking});
    const Dataset& used = divided ? *divided : dataset;
    Problems problems;
    problems.add(used.problems);
    PreparedRun run = prepare_run(used, model, std::move(record), options, placement, static_cast<int>(devices.size()),
                                  folder, problems);
    run.problems = problems.sorted();
    return run;
  });
}

PreparedRun prepare(const fs::path& dataset, const fs::path& model, const TrainOptions& options) {
  TrainOptions without_names = options;
  without_names.names.clear();
  return prepare(read_for_training(dataset, options), model, without_names);
}

}  // namespace nightglass
