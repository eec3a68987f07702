#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "nightglass/dataset.h"
#include "nightglass/export.h"
#include "nightglass/pull.h"
#include "nightglass/trainer.h"

namespace nightglass {

struct TrainStart {
  TrainerInfo info{};
  std::vector<Problem> problems{};  ///< Warnings and notes about the files and the settings.
  std::filesystem::path folder{};
  std::int64_t iteration = 0;  ///< Above 0 for a run that goes on.
  std::string name{};          ///< The NAME in NAME_final.weights and the run's other files.
};

/// How one head of a detector did on one mini-batch, in the terms of Darknet's log.
struct HeadReport {
  int layer = 0;
  int assigned = 0;  ///< Pairs of a true box and one of the head's. Means are over these, and 0 without any.
  double iou = 0;
  // Of [yolo]
  int rewritten = 0;      ///< Pairs whose box was already another truth's.
  double loss = 0;        ///< The squared deltas of an image.
  double class_loss = 0;  ///< Their part from objectness and classes.
  // Of [region]
  double recall = 0;
  double class_score = 0;
  double objectness = 0;
  double any_objectness = 0;  ///< The mean over all of the head's boxes.
};

struct TrainProgress {
  std::int64_t iteration = 0;
  float loss = 0;
  float average_loss = 0;
  float learning_rate = 0;
  /// After an evaluation: a detector's mAP, or a classifier's top-1 share.
  std::optional<double> score{};
  std::int64_t next_evaluation = 0;  ///< By the period, from this iteration on; 0 if the run does not evaluate.
  Size size{};                       ///< Of this iteration's images.
  double loading_seconds = 0;        ///< How long it had to wait for them.
  std::vector<HeadReport> heads{};   ///< Mini-batch by mini-batch.
  int iterations = 0;                ///< Where the schedule ends.
};

struct TrainOptions {
  TrainerOptions trainer{};
  std::filesystem::path out{};      ///< The folder for the results. "run", or a .data file's `backup`, unless set.
  bool resume = false;              ///< Go on from that folder's checkpoint, if it has one.
  bool overwrite = false;           ///< Start anew, and keep the folder's earlier run under other names.
  bool evaluate = false;            ///< Measure on the `valid` list now and then, and keep the best weights.
  int patience = 0;                 ///< Evaluate, and end after so many evaluations without a gain. 0 never does.
  std::filesystem::path samples{};  ///< A folder for the first batch as the network gets it, with its boxes drawn.
  ReadOptions read{};
  EvaluateOptions evaluation{};  ///< How to evaluate. The run's own `read` is used.
  int evaluation_epochs = 4;     ///< Between two evaluations, but never fewer than 100 iterations.

  // These are called on the calling thread. Under mpirun that is so in every process, but only rank 0 evaluates and
  // saves, so only it gets those calls or has a score in `progress`.
  Progress checking{};
  std::function<void(const TrainStart&)> started{};
  /// After each iteration. Returning false, on any rank, saves a checkpoint and stops.
  std::function<bool(const TrainProgress&)> progress{};
  /// These two come before the `progress` of their iteration.
  std::function<void(const Evaluation&)> evaluated{};
  std::function<void(const std::filesystem::path& weights)> saved{};

  bool tile = false;  ///< Train on the tiles that `DetectOptions::tile` looks at, and evaluate with them.

  /// Cut the cfg's name at its first dot, as Darknet does, to name the run's files. Otherwise only ".cfg" is cut.
  bool darknet_names = false;

  // For a dataset. With a .data file and a cfg, those say both.
  int batch = 0;                  ///< Images in one iteration. 0 derives it.
  std::filesystem::path names{};  ///< Replaces the dataset's names file, or gives one.

  PullOptions pull{};  ///< For a model or weights that are given by a known name.
};

struct TrainResult {
  enum class Ending { finished, out_of_patience, stopped };

  Ending ending = Ending::finished;
  std::filesystem::path weights{};  ///< NAME_final.weights, or NAME_last.weights if it was stopped.
  std::int64_t iteration = 0;
  float average_loss = 0;
  std::optional<double> best_score{};
  std::filesystem::path best_weights{};
  std::filesystem::path folder{};  ///< After a run on a dataset, `Model::load` takes it.
  std::filesystem::path report{};  ///< The page on the best weights. Empty for a .data file, and after a stop.
};

/// The files that a run on a dataset begins with. Darknet can train from them too.
struct PreparedRun {
  std::filesystem::path folder{};
  std::filesystem::path data{};
  std::filesystem::path cfg{};
  std::filesystem::path names{};
  std::filesystem::path weights{};  ///< To start from.
  Size size{};
  int batch = 0;
  int iterations = 0;
  std::vector<Problem> problems{};  ///< Warnings, and notes on what was found and decided.
};

/// The whole job: checks the files, trains, and saves as it goes. An InputError lists all that is wrong in the files.
///
/// If `data` is a .data file, `model` is a cfg, and training follows it as Darknet does. Any other dataset goes through
/// `prepare`. That run always evaluates, ends when it no longer improves, and leaves a report.
///
/// However often a run is stopped or killed and resumed, it ends with the same bytes.
/// Under mpirun, every process calls it, and they train together.
NIGHTGLASS_API TrainResult train(const std::filesystem::path& data, const std::filesystem::path& model,
                                 const TrainOptions& options = {});
/// Always goes through `prepare`, also for a dataset that was read from a .data file.
NIGHTGLASS_API TrainResult train(const Dataset& dataset, const std::filesystem::path& model,
                                 const TrainOptions& options = {});

/// Adapts the detector `model` to a dataset, and writes the files into `options.out`. It trains nothing, so it ignores
/// the options that only steer a run.
NIGHTGLASS_API PreparedRun prepare(const std::filesystem::path& dataset, const std::filesystem::path& model,
                                   const TrainOptions& options = {});
NIGHTGLASS_API PreparedRun prepare(const Dataset& dataset, const std::filesystem::path& model,
                                   const TrainOptions& options = {});

}  // namespace nightglass
