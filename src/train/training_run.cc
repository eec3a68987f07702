// The whole training run.

#include "nightglass/train.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/options.h"
#include "dataset/check.h"
#include "distributed/local_ranks.h"
#include "eval/evaluate.h"
#include "formats/image_list.h"
#include "nightglass/pull.h"
#include "runtime/load.h"
#include "train/batches.h"
#include "train/checkpoint_saver.h"
#include "train/rank_consistency.h"
#include "train/trainer.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Ending = TrainResult::Ending;

fs::path results_folder(const DataFile& data, const TrainOptions& options) {
  if (!options.out.empty()) return options.out;
  return data.has("backup") ? first_existing(data.places("backup")) : "backup";
}

DataFile read_data_file(const fs::path& path) {
  Problems heard_later;
  return DataFile::read(path, heard_later);
}

/// For the ranks on other threads than the caller's.
TrainOptions without_callbacks(TrainOptions options) {
  options.checking = {};
  options.started = {};
  options.progress = {};
  return options;
}

/// One rank's part in a run. All ranks load and learn, and the leader alone evaluates and touches the folder.
class TrainingRun {
 public:
  TrainingRun(Ranks& ranks, const fs::path& data, const fs::path& cfg, const TrainOptions& options)
      : ranks_(ranks),
        placement_(place_rank(ranks, options.trainer)),
        data_(read_data_file(data)),
        cfg_(locate(cfg, Needs::cfg)),
        options_(options),
        trainer_options_(options.trainer),
        files_(results_folder(data_, options), cfg_),
        saver_(files_, options.saved) {}

  TrainResult run() {
    start();
    Ending ending = Ending::finished;
    try {
      ending = iterate();
      saver_.finish();
    } catch (const DivergenceError& error) {
      throw DivergenceError(with_checkpoint(error));
    } catch (const OutputError& error) {
      throw OutputError(with_checkpoint(error));
    } catch (const InputError& error) {
      throw InputError(with_checkpoint(error));
    } catch (const DeviceError& error) {
      throw DeviceError(with_checkpoint(error));
    } catch (const MemoryError& error) {
      throw MemoryError(with_checkpoint(error));
    } catch (const RankError& error) {
      throw RankError(with_checkpoint(error));
    }
    TrainResult result{ending, files_.weights(ending == Ending::stopped ? "last" : "final"), trainer_->iteration()};
    if (!state_.history.empty()) result.average_loss = state_.history.back().average_loss;
    if (const IterationRecord* record = best()) {
      result.best_score = record->score;
      result.best_weights = files_.weights("best");
    }
    return result;
  }

 private:
  bool evaluates() const { return options_.evaluate || options_.patience > 0; }
  const TrainerInfo& info() const { return trainer_->info(); }

  void start() {
    std::error_code ignored;
    const bool finds_state = ranks_.is_root() && options_.resume && fs::exists(files_.state(), ignored);
    const bool resumes = ranks_.all_gather_value<int>(finds_state).front() != 0;
    trainer_options_.weights = resumes ? fs::path() : locate(trainer_options_.weights, Needs::weights);
    CheckedFiles checked = check_files(resumes);
    cfg_text_ = snapshot_of_cfg(cfg_);
    if (ranks_.count() > 1) compare_ranks(checked.train);
    if (ranks_.is_root()) files_.claim();
    if (resumes) take_up(read_state());

    Network network = read_network(*cfg_text_, trainer_options_.size);
    const Augmentation augmentation = Augmentation::read(network.cfg);
    const Shape input = network.graph.shapes[Graph::kInput];
    open(resumes, augmentation.largest_size({input.width, input.height}));
    for (const std::string& warning : info().warnings) checked.problems.warning("{}", warning);
    if (options_.resume && !resumes)
      checked.problems.note("{}: does not exist, so the run starts from the beginning", files_.state().string());

    evaluation_period_ =
        std::max<std::int64_t>(100, options_.evaluation_epochs * std::ssize(checked.train.examples) / info().batch);
    const std::size_t cache_bytes = std::min(os::memory_status().available / 4 / placement_.local_size,
                                             trainer_options_.memory_limit.value_or(std::size_t{16} << 30) / 4);
    batches_.emplace(std::move(checked.train),
                     LoaderSettings{augmentation, input, info().batch, info().iterations, state_.seed,
                                    placement_.threads, cache_bytes, trainer_->share()});
    ranks_.barrier();  // nothing is replaced unless all can start
    if (ranks_.is_root() && !resumes) files_.retire_earlier_run(trainer_options_.weights);
    if (ranks_.is_root() && !options_.samples.empty())
      batches_->save_samples(trainer_->iteration(), options_.samples, checked.report.names);
    if (options_.started) options_.started({info(), checked.problems.sorted(), files_.folder(), trainer_->iteration()});
  }

  void compare_ranks(const Dataset& images) {
    require_same(ranks_, {{"patience", std::to_string(options_.patience)},
                          {"ignore_exif", options_.read.ignore_exif ? "it on" : "it off"}});
    require_same(ranks_, images, placement_.threads);
  }

  /// From the leader's folder, which the other machines need not see.
  Checkpoint read_state() {
    if (ranks_.count() == 1) return Checkpoint::read(InputFile::open(files_.state()));
    std::vector<std::byte> bytes;
    if (ranks_.is_root()) bytes = Checkpoint::read(InputFile::open(files_.state())).encode();
    ranks_.broadcast(bytes);
    return Checkpoint::read(InputFile::from_memory(files_.state().string(), bytes));
  }

  /// The options that began the run hold, unless they are given anew.
  void take_up(Checkpoint state) {
    state_ = std::move(state);
    trainer_options_.seed = state_.seed;
    trainer_options_.clear = false;
    if (!trainer_options_.iterations && state_.follows_cfg == 0) trainer_options_.iterations = state_.iterations;
    if (!trainer_options_.size && state_.size != Size{}) trainer_options_.size = state_.size;
  }

  CheckedFiles check_files(bool resumes) const {
    check_size(trainer_options_.size);
    if (options_.patience < 0) fail<ArgumentError>("patience is {}; expected 0 or more", options_.patience);
    check_evaluation(options_.evaluation);
    CheckedFiles checked =
        check_for_training(data_.path(), cfg_,
                           {trainer_options_.weights,
                            trainer_options_.clear,
                            {},
                            trainer_options_.size,
                            placement_.threads,
                            options_.read,
                            options_.checking},
                           {.iterations = resumes ? Section::kLargestInteger : trainer_options_.iterations,
                            .uses_backup = ranks_.is_root() && options_.out.empty()});
    Problems& problems = checked.problems;
    if (evaluates() && !data_.has("valid") && options_.evaluation.list.empty()) {
      problems.error("{}: has no valid entry, which evaluating needs. Add a line valid=LIST", data_.path().string());
    }
    if (const fs::path& list = options_.evaluation.list; ranks_.is_root() && evaluates() && !list.empty()) {
      if (std::error_code ignored; !fs::exists(validation_list(data_, list), ignored))
        problems.error("{}: does not exist; expected a list or a folder of images to evaluate on", list.string());
    }
    if (const fs::path earlier = files_.earlier_result();
        ranks_.is_root() && !earlier.empty() && !resumes && !options_.overwrite) {
      problems.error(
          "{}: is from an earlier run. {}Choose another folder with --out, or replace that run with --overwrite",
          earlier.string(),
          options_.resume ? "It has no .state file to resume from. " : "To go on with it, give --resume. ");
    }
    problems.require_no_errors(fmt::format("{}: cannot be trained on", data_.path().string()));
    return checked;
  }

  LoadOptions evaluation_options() const {
    // Weights that are still far from trained can leave the range of fp16.
    return {.device = placement_.device,
            .precision = "fp32",
            .threads = trainer_options_.threads,
            .size = trainer_options_.size,
            .max_contexts = 1,
            .max_batch = 1};
  }

  void open(bool resumes, Size largest) {
    DeviceTrainerOptions more{.largest_size = largest};
    if (ranks_.is_root() && evaluates()) more.reserved_bytes = Model::inspect(cfg_, evaluation_options()).max_bytes;
    if (resumes) {
      more.weights = InputFile::from_memory(files_.state().string(), state_.weights);
      more.subdivisions = state_.subdivisions;
    }
    trainer_ = open_device_trainer(ranks_, placement_, *cfg_text_, trainer_options_, std::move(more));
    if (resumes && state_.batch != info().batch) {
      fail<InputError>(
          "{}: was saved with a batch of {}, and {} has {}. Put that back, or start a new run from its weights",
          files_.state().string(), state_.batch, cfg_.string(), info().batch);
    }
    if (info().iterations == 0)
      fail<InputError>("{}: has no max_batches. Put that back, or give --iterations", cfg_.string());
    if (resumes) {
      trainer_->restore_optimizer_state(std::exchange(state_.optimizer, {}));
      resumed_iteration_ = trainer_->iteration();
    }
    state_ = {.seed = trainer_options_.seed,
              .iterations = info().iterations,
              .batch = info().batch,
              .subdivisions = info().subdivisions,
              .follows_cfg = trainer_options_.iterations ? 0 : 1,
              .size = trainer_options_.size.value_or(Size{}),
              .history = std::move(state_.history)};
  }

  Ending iterate() {
    // A run that ended between a checkpoint and its evaluation still owes that.
    if (!state_.history.empty() && state_.history.back().score == IterationRecord::kNoScore) evaluate_if_due();
    all_go_on(true);

    while (trainer_->iteration() < info().iterations && !is_out_of_patience()) {
      step();
      if (ranks_.is_root()) save_what_is_due();
      if (!all_go_on(report()) && trainer_->iteration() < info().iterations) {
        save_checkpoint();
        return Ending::stopped;
      }
    }
    saver_.finish();
    if (saver_.saved_iteration() != trainer_->iteration()) save_checkpoint();
    if (ranks_.is_root()) saver_.save_weights("final", trainer_->weights_file());
    return trainer_->iteration() < info().iterations ? Ending::out_of_patience : Ending::finished;
  }

  void save_what_is_due() {
    const int numbered_period = data_.count("saveweights").value_or(info().iterations < 10'000 ? 1000 : 10'000);
    const int last_period = data_.count("savelast").value_or(100);
    saver_.poll();
    const std::int64_t iteration = trainer_->iteration();
    if (iteration % numbered_period == 0) saver_.save_weights(std::to_string(iteration), trainer_->weights_file());
    if (!evaluate_if_due() && iteration % last_period == 0) save_checkpoint();
  }

  /// Whether every rank is willing to. It also tells them the leader's score, so that all run out of patience at once.
  bool all_go_on(bool willing) {
    struct Vote {
      float score;
      int willing;
    };
    const Vote own{state_.history.empty() ? IterationRecord::kNoScore : state_.history.back().score, willing};
    const std::vector<Vote> votes = saving_if_it_fails([&] { return ranks_.all_gather_value(own); });
    if (!state_.history.empty()) state_.history.back().score = votes.front().score;
    return std::ranges::all_of(votes, &Vote::willing);
  }

  /// For what can fail without harm to the weights, such as a file that went bad or a watcher whose pipe broke,
  /// on this rank or on another.
  template <class Action>
  std::invoke_result_t<Action> saving_if_it_fails(const Action& action) {
    try {
      return action();
    } catch (...) {
      if (trainer_->is_intact()) save_checkpoint();
      saver_.finish();
      throw;
    }
  }

  void step() {
    const DeviceTrainer::Batch batch = saving_if_it_fails([&] { return batches_->begin(trainer_->iteration()); });
    size_ = {batch[0].image.width, batch[0].image.height};
    const float loss = saving_if_it_fails([&] { return trainer_->step(batch, [&] { return batches_->peek(); }); });
    const float average = state_.history.empty() ? loss : 0.9F * state_.history.back().average_loss + 0.1F * loss;
    state_.history.push_back({static_cast<std::int32_t>(trainer_->iteration()), loss, average, trainer_->rate()});
  }

  bool report() {
    const IterationRecord& last = state_.history.back();
    TrainProgress progress{last.iteration, last.loss, last.average_loss, last.rate};
    if (last.score != IterationRecord::kNoScore) progress.score = last.score;
    progress.next_evaluation = next_evaluation();
    progress.size = size_;
    progress.heads = trainer_->head_reports();
    progress.loading_seconds = batches_->waited_seconds();
    return saving_if_it_fails([&] { return !options_.progress || options_.progress(progress); });
  }

  std::int64_t next_evaluation() const {
    if (!evaluates()) return 0;
    const std::int64_t earliest = std::max<std::int64_t>(trainer_->iteration(), trainer_->schedule().burn_in());
    return round_up(earliest, evaluation_period_);
  }

  Model last_saved_model() const {
    const fs::path weights = files_.weights("last");
    return load_found({cfg_.stem().string(), {*cfg_text_, cfg_}, ModelFile{InputFile::open(weights), weights}},
                      evaluation_options());
  }

  /// With a checkpoint after it. Returns whether it was due.
  bool evaluate_if_due() {
    const std::int64_t iteration = trainer_->iteration();
    if (!ranks_.is_root() || !evaluates() || (iteration != next_evaluation() && iteration != info().iterations))
      return false;
    // Weights without any state beside them could not be resumed.
    if (!saver_.saved_iteration() && !resumed_iteration_) save_checkpoint();
    saver_.save_weights("last", trainer_->weights_file());
    EvaluateOptions how = options_.evaluation;
    how.read = options_.read;
    const Evaluation result = saving_if_it_fails([&] {
      Evaluation evaluation = evaluate(data_.path(), last_saved_model(), how);
      if (options_.evaluated) options_.evaluated(evaluation);
      return evaluation;
    });
    state_.history.back().score = static_cast<float>(result.detector ? result.detector->map : result.classifier->top1);
    save_checkpoint();
    return true;
  }

  /// The first evaluation with the highest score, or null.
  const IterationRecord* best() const {
    const auto found = std::ranges::max_element(state_.history, {}, &IterationRecord::score);
    return found != state_.history.end() && found->score != IterationRecord::kNoScore ? &*found : nullptr;
  }

  bool is_out_of_patience() const {
    if (options_.patience == 0 || state_.history.empty() || state_.history.back().score == IterationRecord::kNoScore)
      return false;
    const auto scored = [](const IterationRecord& record) { return record.score != IterationRecord::kNoScore; };
    return std::count_if(best() + 1, std::to_address(state_.history.end()), scored) >= options_.patience;
  }

  void save_checkpoint() {
    if (!ranks_.is_root()) return;
    saver_.finish();  // so that only one copy of the state is held
    CheckpointSaver::Saving saving{state_, trainer_->iteration()};
    saving.state.weights = trainer_->weights_file();
    saving.state.optimizer = trainer_->optimizer_state();
    saving.best = best() != nullptr && state_.history.back().score >= best()->score;
    if (trainer_->has_average()) saving.averaged_weights = trainer_->weights_file(DeviceTrainer::Values::averaged);
    saving.score_name = info().detector ? "mAP" : "top-1";
    saver_.start(std::move(saving));
  }

  std::string with_checkpoint(const Error& error) const {
    if (!ranks_.is_root()) return error.what();
    const std::optional<std::int64_t> saved = saver_.saved_iteration() ? saver_.saved_iteration() : resumed_iteration_;
    if (!saved) return fmt::format("{}. No checkpoint had been saved yet", error.what());
    return fmt::format("{}. The last good checkpoint is {}, from iteration {}; --resume goes on from it", error.what(),
                       files_.state().string(), *saved);
  }

  Ranks& ranks_;
  RankPlacement placement_;
  DataFile data_;
  fs::path cfg_;
  std::optional<InputFile> cfg_text_;
  const TrainOptions& options_;
  TrainerOptions trainer_options_;
  RunFolder files_;
  CheckpointSaver saver_;
  Checkpoint state_;
  std::optional<Batches> batches_;
  std::unique_ptr<DeviceTrainer> trainer_;
  std::optional<std::int64_t> resumed_iteration_;
  std::int64_t evaluation_period_ = 1;
  Size size_;
};

}  // namespace

TrainResult train(const fs::path& data, const fs::path& cfg, const TrainOptions& options) {
  return at_boundary([&] {
    const TrainOptions unheard = without_callbacks(options);
    TrainResult result;
    LocalRanks(static_cast<int>(listed_devices(options.trainer.device).size())).run([&](Ranks& ranks, int local_rank) {
      TrainingRun run(ranks, data, cfg, local_rank == 0 ? options : unheard);
      // So all ranks hear of an ending before any lets go of its device, whose link may wait for the others.
      ranks.together([&] {
        TrainResult found = run.run();
        if (local_rank == 0) result = std::move(found);
      });
    });
    return result;
  });
}

}  // namespace nightglass
