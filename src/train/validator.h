#pragma once

#include <variant>

#include "eval/evaluate.h"
#include "formats/model_files.h"
#include "nightglass/train.h"
#include "train/history.h"

namespace nightglass {

/// Evaluates a run's weights. It reads the list and the labels once, so that all its scores can be compared.
class Validator {
 public:
  /// A .data file, or a dataset whose classes are the cfg's.
  using Source = std::variant<std::filesystem::path, const Dataset*>;

  /// Throws InputError.
  Validator(const Source& source, ModelFile cfg, const std::string& device, const TrainOptions& options);

  /// What an evaluation takes on the device.
  std::size_t bytes() const { return bytes_; }

  /// The mAP, or a classifier's top-1 share. `listener` gets all figures, unless it is empty.
  float score(const InputFile& weights, const std::function<void(const Evaluation&)>& listener = {}) const;

  /// Writes the evaluation's page into `folder`, and returns its path.
  std::filesystem::path report(const std::filesystem::path& weights, const std::filesystem::path& folder) const;

  /// Measures a resumed run's best weights again, since they, the labels or the size may have changed. If the score
  /// differs, it replaces all those of `history`.
  void confirm_best_score(const std::filesystem::path& weights, History& history, Problems& problems) const;

 private:
  ModelFile cfg_;
  LoadOptions load_;
  EvaluateOptions options_;
  EvalSet set_;
  std::size_t bytes_ = 0;
};

}  // namespace nightglass
