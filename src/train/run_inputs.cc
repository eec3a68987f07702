#include "train/run_inputs.h"

#include "dataset/hold_out.h"
#include "eval/report.h"
#include "formats/model_files.h"
#include "formats/paths.h"
#include "train/checkpoint.h"
#include "train/detection_heads.h"
#include "train/prepare.h"
#include "train/recipe.h"
#include "train/trainer.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

void choose_folder(RunInputs& inputs, Ranks& ranks, const TrainOptions& options) {
  const fs::path backup = inputs.data.has("backup") ? first_existing(inputs.data.places("backup")) : "backup";
  const fs::path folder = options.out.empty() ? backup : options.out;
  const std::string found =
      ranks.all_gather(ranks.is_root() && options.resume ? find_run_to_resume(folder, inputs.cfg).value_or("") : "")[0];
  const std::string name = options.darknet_names ? darknet_run_name(inputs.cfg) : run_name(inputs.cfg);
  inputs.folder = std::make_unique<RunFolder>(folder, found.empty() ? name : found);
  inputs.resumes = !found.empty();
}

void note_if_nothing_to_resume(RunInputs& inputs, const TrainOptions& options) {
  if (!options.resume || inputs.resumes) return;
  inputs.checked.problems.note("{}: does not exist, so the run starts from the beginning",
                               inputs.folder->state().string());
}

/// For someone who gave a detector of other classes, and expected it to be adapted.
void mention_prepare(const RunInputs& inputs, Problems& problems) {
  Problems().attempt([&] {
    Network network = read_network(snapshot_of_cfg(inputs.cfg));
    detection_heads(network);
    if (inputs.data.count("classes").value_or(network.classes) == network.classes) return;
    problems.note("after a .data file the cfg is taken as it is. `nightglass prepare {} {}` adapts it to the dataset",
                  inputs.data.path().string(), inputs.cfg.string());
  });
}

/// Throws ArgumentError if the options ask for another size or batch than the run's cfg has.
void require_prepared_as_asked(const fs::path& cfg, const TrainOptions& options) {
  Section net = read_cfg(InputFile::open(cfg)).net;
  const Size size{net.integer("width"), net.integer("height")};
  if (options.trainer.size.value_or(size) == size && (options.batch == 0 || options.batch == net.integer("batch")))
    return;
  fail<ArgumentError>(
      "{}: has the size {}x{} and a batch of {}, which a resumed run keeps. For others, start a new run with this "
      "one's folder as its model",
      cfg.string(), size.width, size.height, net.integer("batch"));
}

InputFile from_root(Ranks& ranks, const fs::path& path) {
  std::vector<std::byte> bytes;
  if (ranks.is_root()) {
    const InputFile file = InputFile::open(path);
    bytes.resize(file.size());
    file.read(0, bytes);
  }
  ranks.broadcast(bytes);
  return InputFile::from_memory(path.string(), bytes).snapshot(bytes.size());
}

SplitRecord record_to_resume(const RunFolder& folder) {
  if (std::optional<SplitRecord> record = SplitRecord::beside({folder.state()})) return std::move(*record);
  SplitRecord record;
  const JobIdentity job = Checkpoint::read(InputFile::open(folder.state())).job;
  for (const ExampleChecksums& example : job.examples) record.add_trained(example.image);
  return record;
}

/// Gives every rank the root's record.
void share(Ranks& ranks, SplitRecord& record) {
  if (ranks.count() == 1) return;
  const std::string text = record.text();
  const std::span<const std::byte> own = std::as_bytes(std::span(text));
  std::vector<std::byte> bytes(own.begin(), own.end());
  ranks.broadcast(bytes);
  record =
      SplitRecord::read(InputFile::from_memory(std::string(SplitRecord::kFileName), bytes)).value_or(SplitRecord());
}

}  // namespace

RunInputs RunInputs::of_data_file(const fs::path& data, const fs::path& cfg, Ranks& ranks,
                                  const RankPlacement& placement, TrainOptions& options) {
  Problems reported_by_the_check;
  RunInputs inputs{DataFile::read(data, reported_by_the_check), locate(cfg, Needs::cfg, options.pull)};
  if (options.batch != 0 || !options.names.empty()) {
    fail<ArgumentError>("{}: is a .data file, so the batch is the cfg's and the names are its own. Edit those files",
                        data.string());
  }
  choose_folder(inputs, ranks, options);

  TrainerOptions& trainer = options.trainer;
  const fs::path given_weights = trainer.weights;
  trainer.weights = inputs.resumes ? fs::path() : locate(given_weights, Needs::weights, options.pull);
  const bool evaluates = ranks.is_root() && (options.evaluate || options.patience > 0);
  const fs::path& list = options.evaluation.list;
  inputs.checked = check_for_training(
      inputs.data.path(), inputs.cfg,
      {trainer.weights, trainer.clear, {}, trainer.size, placement.threads, options.read, options.checking},
      RunSettings{.iterations = inputs.resumes ? Section::kLargestInteger : trainer.iterations,
                  .uses_backup = ranks.is_root() && options.out.empty(),
                  .uses_names = evaluates,
                  .uses_valid = evaluates && list.empty(),
                  .tile = options.tile});
  Problems& problems = inputs.checked.problems;
  if (evaluates && !list.empty() && !is_there(validation_list(inputs.data, list)))
    problems.error("{}: does not exist; expected a list or a folder of images to evaluate on", list.string());
  if (problems.has_errors() && !options.darknet_names) mention_prepare(inputs, problems);
  problems.require_no_errors(fmt::format("{}: cannot be trained on", inputs.data.path().string()));
  note_if_nothing_to_resume(inputs, options);
  if (inputs.resumes && !given_weights.empty())
    problems.note("{}: is not read, because the checkpoint has the weights", given_weights.string());
  inputs.cfg_text = snapshot_of_cfg(inputs.cfg);
  return inputs;
}

RunInputs RunInputs::of_dataset(const Dataset& given, const fs::path& model, Ranks& ranks,
                                const RankPlacement& placement, TrainOptions& options) {
  RunInputs inputs{.folder = std::make_unique<RunFolder>(prepared_folder(options), std::string(kPreparedName))};
  RunFolder& folder = *inputs.folder;
  inputs.cfg = folder.named(".cfg");
  const bool can_resume = ranks.is_root() && options.resume && is_there(folder.state());
  inputs.resumes = ranks.all_gather_value(can_resume ? 1 : 0).front() != 0;
  SplitRecord record;
  if (ranks.is_root()) record = inputs.resumes ? record_to_resume(folder) : starting_record(model, options);
  share(ranks, record);
  if (auto divided = hold_out_as_recorded(given, record, {.threads = placement.threads, .progress = options.checking}))
    inputs.divided = std::make_unique<Dataset>(std::move(*divided));
  const Dataset& dataset = inputs.divided ? *inputs.divided : given;

  if (ranks.is_root()) {
    if (is_there(folder.report())) prepare_report(folder.report());  // it may refuse, so before any file is renamed
    Problems notes;
    if (inputs.resumes) {
      require_prepared_as_asked(inputs.cfg, options);
      notes.note("{}: is not read, because the run has its own cfg and weights", model.string());
      inputs.record = std::move(record);
    } else {
      prepare_run(dataset, model, std::move(record), options, placement, ranks.count(), folder, notes);
    }
    inputs.checked = check_for_training(dataset, inputs.cfg, {.threads = placement.threads, .read = options.read},
                                        RunSettings{.uses_backup = false, .tile = options.tile});
    inputs.checked.problems.add(std::move(notes));
    inputs.checked.problems.require_no_errors(fmt::format("{}: cannot be trained on", dataset.path.string()));
    note_if_nothing_to_resume(inputs, options);
    prepare_report(folder.report());
  } else {
    inputs.checked = {{.names = dataset.names}, {}, dataset.train};
  }
  inputs.cfg_text = from_root(ranks, inputs.cfg);
  if (!inputs.resumes) inputs.starting_weights = from_root(ranks, folder.weights("start"));

  if (options.patience == 0) options.patience = kUsualPatience;
  // The prepared files hold these now.
  options.trainer.weights.clear();
  options.trainer.size.reset();
  if (!inputs.resumes) options.trainer.iterations.reset();
  return inputs;
}

}  // namespace nightglass
