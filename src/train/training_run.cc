// A whole training run: its start or resumption, and the loop that steps, evaluates and saves.

#include "nightglass/train.h"

#include <algorithm>
#include <utility>

#include "base/output.h"
#include "distributed/local_ranks.h"
#include "train/checkpoint_saver.h"
#include "train/loader.h"
#include "train/prepare.h"
#include "train/rank_consistency.h"
#include "train/recipe.h"
#include "train/run_inputs.h"
#include "train/trainer.h"
#include "train/validator.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Ending = TrainResult::Ending;

/// In a handler: throws `message` as the one of `Kinds` that `error` is.
template <class... Kinds>
[[noreturn]] void rethrow_as(const Error& error, const std::string& message) {
  ((dynamic_cast<const Kinds*>(&error) != nullptr ? throw Kinds(message) : void()), ...);
  throw;
}

/// One rank's part in a run. All ranks load and train, and the root alone evaluates and touches the folder.
class TrainingRun {
 public:
  TrainingRun(Ranks& ranks, TrainOptions options)
      : ranks_(ranks), options_(std::move(options)), placement_(place_rank(ranks, options_.trainer)) {
    if (options_.patience < 0) fail<ArgumentError>("patience is {}; expected 0 or more", options_.patience);
    check_evaluation(options_.evaluation);
  }

  void start(const fs::path& data, const fs::path& cfg) {
    begin(RunInputs::of_data_file(data, cfg, ranks_, placement_, options_));
  }

  void start(const Dataset& dataset, const fs::path& model) {
    RunInputs inputs = RunInputs::of_dataset(dataset, model, ranks_, placement_, options_);
    divided_ = std::move(inputs.divided);
    dataset_ = divided_ ? divided_.get() : &dataset;
    begin(std::move(inputs));
  }

  TrainResult run() try {
    const Ending ending = iterate();
    if (saver_) saver_->finish();
    TrainResult result{ending, files_->weights(ending == Ending::stopped ? "last" : "final"), iteration()};
    if (!history().empty()) result.average_loss = history().back().average_loss;
    const auto best = best_record(history());
    const float score = evaluates() && best != history().end() ? best->score : IterationRecord::kNoScore;
    if (const float roots = ranks_.all_gather_value(score).front(); roots != IterationRecord::kNoScore) {
      result.best_score = roots;
      result.best_weights = files_->weights("best");
    }
    result.folder = files_->folder();
    if (dataset_ != nullptr && ending != Ending::stopped && result.best_score) result.report = leave_report();
    return result;
  } catch (const Error& error) {
    if (!saver_) throw;
    const std::string remedy =
        saver_->saved_iteration() == 0
            ? "No checkpoint had been saved yet"
            : fmt::format("The last good checkpoint is {}, from iteration {}; --resume goes on from it",
                          files_->state().string(), saver_->saved_iteration());
    rethrow_as<DivergenceError, OutputError, InputError, DeviceError, MemoryError, RankError>(
        error, fmt::format("{}. {}", error.what(), remedy));
  }

 private:
  const TrainerInfo& info() const { return trainer_->info(); }
  std::int64_t iteration() const { return trainer_->iteration(); }
  History& history() { return state_.history; }
  bool wants_scores() const { return options_.evaluate || options_.patience > 0; }
  bool evaluates() const { return wants_scores() && ranks_.is_root(); }

  // Starting

  void begin(RunInputs inputs) {
    data_ = std::move(inputs.data);
    cfg_ = std::move(inputs.cfg);
    cfg_text_ = std::move(inputs.cfg_text);
    starting_weights_ = std::move(inputs.starting_weights);
    files_ = std::move(inputs.folder);
    const bool resumes = inputs.resumes;
    CheckedFiles& checked = inputs.checked;
    const JobIdentity job = JobIdentity::of(cfg_, *cfg_text_, checked.report.names, checked.train, placement_.threads);
    if (ranks_.count() > 1) {
      require_same(ranks_, {{"patience", std::to_string(options_.patience)},
                            {"ignore_exif", options_.read.ignore_exif ? "it on" : "it off"},
                            {"tile", options_.tile ? "it on" : "it off"}});
      require_same(ranks_, checked.train, job.examples);
    }
    if (ranks_.is_root()) files_->lock();
    if (ranks_.is_root() && !resumes && !options_.overwrite) files_->require_no_earlier_run(options_.resume);
    if (resumes) restore(job, checked.problems);
    const bool has_changed = state_.job.class_names != job.class_names || state_.job.examples != job.examples;
    state_.job = job;
    open_trainer(resumes, checked);
    ranks_.barrier();  // nothing is replaced unless all ranks can start
    if (ranks_.is_root() && resumes && dataset_ != nullptr) {
      update_prepared_files(*dataset_, std::move(inputs.record), has_changed, info().iterations, placement_.threads,
                            *files_, checked.problems);
    }
    if (ranks_.is_root()) begin_writing(resumes, checked);
    if (options_.started)
      options_.started({info(), checked.problems.sorted(), files_->folder(), iteration(), files_->name()});
  }

  /// The options that began the run hold, unless they are given anew.
  void restore(const JobIdentity& job, Problems& problems) {
    const std::string name = files_->state().string();
    std::vector<std::byte> bytes;
    if (ranks_.is_root()) {
      state_ = Checkpoint::read(InputFile::open(files_->state()));
      problems.add(state_.job.differences(job));
      problems.require_no_errors(name +
                                 ": is another job's run. Choose another folder with --out. To begin with that "
                                 "run's weights, give them with --weights and --clear");
      if (ranks_.count() > 1) bytes = state_.encode();
    }
    ranks_.broadcast(bytes);
    if (!ranks_.is_root()) state_ = Checkpoint::read(InputFile::from_memory(name, bytes));

    TrainerOptions& trainer = options_.trainer;
    trainer.seed = state_.seed;
    trainer.clear = false;
    options_.tile |= state_.tile != 0;
    if (!trainer.iterations && state_.follows_cfg == 0) trainer.iterations = state_.iterations;
    if (!trainer.size && state_.size != Size{}) trainer.size = state_.size;
  }

  void open_trainer(bool resumes, CheckedFiles& checked) {
    const TrainerOptions& options = options_.trainer;
    Network network = read_network(*cfg_text_, options.size);
    Augmentation augmentation = Augmentation::read(network.cfg);
    const Shape input = network.graph.shapes[Graph::kInput];
    if (options_.tile && !augmentation.detector)
      fail<ArgumentError>("{} is a classifier; tiles are for detectors", cfg_.string());
    if (options_.tile) augmentation.tile_for = Size{input.width, input.height};
    if (dataset_ != nullptr) complete_augmentation(augmentation, checked.train);
    options_.evaluation.tile |= options_.tile;
    DeviceTrainerOptions more{.shortest_burn_in = state_.shortest_burn_in,
                              .largest_size = augmentation.largest_size({input.width, input.height})};
    more.copies_state = ranks_.is_root();
    more.pictures = picture_needs(checked.train, augmentation, input.channels);
    if (evaluates()) {
      const Validator::Source source = dataset_ != nullptr ? Validator::Source(dataset_) : data_.path();
      more.reserved_bytes =
          validator_.emplace(source, ModelFile{*cfg_text_, cfg_}, placement_.device, options_).bytes();
    }
    more.weights = std::exchange(starting_weights_, {});
    if (resumes) {
      more.weights = InputFile::from_memory(files_->state().string(), state_.weights);
      more.subdivisions = state_.subdivisions;
    }
    trainer_ = open_device_trainer(ranks_, placement_, *cfg_text_, options, std::move(more));
    for (const std::string& warning : info().warnings) checked.problems.warning("{}", warning);
    if (resumes && state_.batch != info().batch) {
      fail<InputError>(
          "{}: was saved with a batch of {}, and {} has {}. Put that back, or start a new run from its weights",
          files_->state().string(), state_.batch, cfg_.string(), info().batch);
    }
    if (info().iterations == 0)
      fail<InputError>("{}: has no max_batches. Put that back, or give --iterations", cfg_.string());
    if (resumes) trainer_->restore_optimizer_state(std::exchange(state_.optimizer, {}));
    state_ = {.seed = options.seed,
              .iterations = info().iterations,
              .batch = info().batch,
              .subdivisions = info().subdivisions,
              .follows_cfg = options.iterations ? 0 : 1,
              .size = options.size.value_or(Size{}),
              .history = std::move(state_.history),
              .shortest_burn_in = state_.shortest_burn_in,
              .job = std::move(state_.job),
              .tile = options_.tile ? 1 : 0};

    evaluation_period_ =
        std::max<std::int64_t>(100, options_.evaluation_epochs * std::ssize(checked.train.examples) / info().batch);
    // A large dataset is gone through only a few times, and should still be evaluated often.
    if (dataset_ != nullptr)
      evaluation_period_ = std::min<std::int64_t>(evaluation_period_, std::max(100, info().iterations / 20));
    const std::size_t cache_bytes = std::min(os::memory_status().available / 4 / placement_.local_size,
                                             options.memory_limit.value_or(std::size_t{16} << 30) / 4);
    loader_.emplace(std::move(checked.train),
                    LoaderSettings{augmentation, input, info().batch, info().iterations, options.seed,
                                   placement_.threads, cache_bytes, trainer_->share(), trainer_->picture_store()},
                    iteration());
  }

  /// After this, no name that the run writes leads to an input or to a file of another run.
  void begin_writing(bool resumes, CheckedFiles& checked) {
    ProtectedInputs inputs{data_.path(), cfg_};
    for (const fs::path& path : checked.inputs) inputs.add(path);
    for (const fs::path& path : files_->files_at_risk(iteration())) require_not_input(path);
    if (!options_.samples.empty()) {
      make_folder(options_.samples);
      for (int number = 0; const Image& sample : loader_->draw_samples(checked.report.names))
        write_drawing(sample, options_.samples / fmt::format("sample_{:03}.png", number++));
    }
    if (dataset_ == nullptr) record_training(state_.job, *files_);
    if (!resumes) files_->back_up_earlier_run(state_.job, options_.trainer.weights, iteration(), checked.problems);
    // The run may have been killed between the state and the best weights.
    if (is_best_so_far()) write_file(files_->weights("best"), trainer_->weights_file(), os::Durability::power_cut);
    if (validator_) validator_->confirm_best_score(files_->weights("best"), history(), checked.problems);
    saver_.emplace(*files_, options_.saved, info().detector ? "mAP" : "top-1", history(), last_complete_row());
  }

  // Evaluating

  std::int64_t next_evaluation() const {
    const std::int64_t earliest = std::max<std::int64_t>(iteration(), trainer_->schedule().burn_in());
    return wants_scores() ? round_up(earliest, evaluation_period_) : 0;
  }

  bool is_evaluation_due() {
    return evaluates() && !history().empty() && !history().back().has_score() &&
           (iteration() == next_evaluation() || iteration() == info().iterations);
  }

  void evaluate_and_save() {
    // In case the evaluation brings the process down. Weights without any state beside them could not be resumed.
    if (saver_->saved_iteration() == 0) save_checkpoint();
    const std::vector<std::byte> weights = trainer_->weights_file();
    saver_->save_weights("last", weights);
    const InputFile in_memory = InputFile::from_memory(files_->weights("last").string(), weights);
    history().back().score = saving_if_it_fails([&] { return validator_->score(in_memory, options_.evaluated); });
    save_checkpoint();
  }

  fs::path leave_report() {
    const std::string page = validator_ ? validator_->report(files_->weights("best"), files_->report()).string() : "";
    return ranks_.all_gather(page).front();
  }

  bool is_best_so_far() {
    return !history().empty() && history().back().has_score() &&
           history().back().score >= best_record(history())->score;
  }

  bool is_out_of_patience() {
    if (options_.patience == 0 || history().empty() || !history().back().has_score()) return false;
    return std::ranges::count_if(best_record(history()) + 1, history().end(), &IterationRecord::has_score) >=
           options_.patience;
  }

  // The loop

  Ending iterate() {
    // A run that ended between a checkpoint and its evaluation makes up for that.
    if (is_evaluation_due()) evaluate_and_save();
    std::optional<Ending> ending = agree_on_ending(true);
    while (!ending) {
      const TrainProgress progress = step();
      ending = agree_on_ending(saving_if_it_fails([&] { return !options_.progress || options_.progress(progress); }));
    }
    if (!saver_) return *ending;
    saver_->finish();
    // A resumed run may have been killed between the state and the other files.
    if (last_checkpoint_ != iteration()) save_checkpoint();
    if (ending != Ending::stopped) saver_->save_weights("final", trainer_->weights_file());
    return *ending;
  }

  /// None if the run goes on. Any rank can stop it, and only the root has the scores.
  std::optional<Ending> agree_on_ending(bool willing) {
    struct Vote {
      bool willing;
      bool out_of_patience;
    };
    const Vote own{willing, ranks_.is_root() && is_out_of_patience()};
    const std::vector<Vote> votes = saving_if_it_fails([&] { return ranks_.all_gather_value(own); });
    if (iteration() >= info().iterations) return Ending::finished;
    if (!std::ranges::all_of(votes, &Vote::willing)) return Ending::stopped;
    return votes.front().out_of_patience ? std::optional(Ending::out_of_patience) : std::nullopt;
  }

  TrainProgress step() {
    const DeviceTrainer::Batch batch = saving_if_it_fails([&] { return loader_->next(); });
    const float loss = saving_if_it_fails([&] { return trainer_->step(batch, [&] { return loader_->peek(); }); });
    const float average = history().empty() ? loss : 0.9F * history().back().average_loss + 0.1F * loss;
    history().push_back({static_cast<std::int32_t>(iteration()), loss, average, trainer_->rate()});
    if (saver_) save_what_is_due();
    return {.iteration = iteration(),
            .loss = loss,
            .average_loss = average,
            .learning_rate = trainer_->rate(),
            .score = history().back().has_score() ? std::optional<double>(history().back().score) : std::nullopt,
            .next_evaluation = next_evaluation(),
            .size = {batch[0].image.width, batch[0].image.height},
            .loading_seconds = loader_->waited_seconds(),
            .heads = trainer_->head_reports(),
            .iterations = info().iterations};
  }

  // Saving

  void save_what_is_due() {
    saver_->poll();
    if (dataset_ == nullptr &&
        iteration() % data_.count("saveweights").value_or(info().iterations < 10'000 ? 1000 : 10'000) == 0)
      saver_->save_weights(std::to_string(iteration()), trainer_->weights_file());
    if (is_evaluation_due()) return evaluate_and_save();
    if (iteration() % data_.count("savelast").value_or(dataset_ != nullptr ? save_period(info().iterations) : 100) == 0)
      save_checkpoint();
  }

  /// For what can fail without harm to the weights, such as a file that went bad or a callback whose pipe broke, on
  /// this rank or on another.
  template <class Action>
  std::invoke_result_t<Action> saving_if_it_fails(const Action& action) try {
    return action();
  } catch (...) {
    if (saver_ && trainer_->is_intact()) save_checkpoint();
    if (saver_) saver_->finish();
    throw;
  }

  std::int64_t last_complete_row() { return iteration() - (is_evaluation_due() ? 1 : 0); }

  void save_checkpoint() {
    saver_->finish();  // so that only one copy of the state is held
    thin_out(history(), saver_->saved_iteration());
    CheckpointSaver::Snapshot snapshot{state_, last_complete_row(), is_best_so_far()};
    snapshot.unread = trainer_->copied_state();
    if (!snapshot.unread) snapshot.read(trainer_->state());
    saver_->start(std::move(snapshot));
    last_checkpoint_ = iteration();
  }

  Ranks& ranks_;
  TrainOptions options_;
  RankPlacement placement_;
  DataFile data_;  // empty if there is a dataset
  const Dataset* dataset_ = nullptr;
  std::unique_ptr<Dataset> divided_;  // what `dataset_` points to, unless that is the caller's
  fs::path cfg_;
  std::optional<InputFile> cfg_text_;
  std::optional<InputFile> starting_weights_;  // of a dataset's run, until the trainer has them
  std::unique_ptr<RunFolder> files_;
  std::optional<CheckpointSaver> saver_;  // on the root alone
  Checkpoint state_{.shortest_burn_in = Schedule::kShortestBurnIn};
  std::optional<Loader> loader_;
  std::unique_ptr<DeviceTrainer> trainer_;
  std::optional<Validator> validator_;
  std::int64_t evaluation_period_ = 1;
  std::int64_t last_checkpoint_ = -1;  // that this process saved
};

/// `work` starts the run that it is given, and runs it.
TrainResult on_local_ranks(const TrainOptions& options,
                           FunctionRef<TrainResult(TrainingRun&, const TrainOptions&)> work) {
  return at_boundary([&] {
    TrainOptions for_other_threads = options;
    for_other_threads.checking = {};
    for_other_threads.started = {};
    for_other_threads.progress = {};
    for_other_threads.pull.progress = {};
    TrainResult result;
    LocalRanks(static_cast<int>(listed_devices(options.trainer.device).size())).run([&](Ranks& ranks, int local_rank) {
      const TrainOptions& own_options = local_rank == 0 ? options : for_other_threads;
      TrainingRun run(ranks, own_options);
      // All ranks learn of an error before any closes its communicator, which may wait for the others.
      ranks.together([&] {
        TrainResult own = work(run, own_options);
        if (local_rank == 0) result = std::move(own);
      });
    });
    return result;
  });
}

}  // namespace

TrainResult train(const fs::path& data, const fs::path& model, const TrainOptions& options) {
  return on_local_ranks(options, [&](TrainingRun& run, const TrainOptions& own_options) {
    std::optional<Dataset> dataset;
    // The darknet command takes nothing but a .data file.
    if (options.darknet_names || is_data_file(data)) {
      run.start(data, model);
    } else {
      run.start(dataset.emplace(read_for_training(data, own_options)), model);
    }
    return run.run();
  });
}

TrainResult train(const Dataset& dataset, const fs::path& model, const TrainOptions& options) {
  return on_local_ranks(options, [&](TrainingRun& run, const TrainOptions& /*own_options*/) {
    reject_late_names(dataset, options.names);
    run.start(dataset, model);
    return run.run();
  });
}

}  // namespace nightglass
