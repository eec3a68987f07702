#pragma once

#include "dataset/dataset.h"
#include "eval/annotations.h"
#include "formats/names.h"

namespace nightglass {

/// The checked list and labels of an evaluation. Its images need not have been decoded, and an example's size may be
/// only what its labels state.
struct EvalSet {
  std::filesystem::path data{};
  Problems problems{};  ///< Warnings and notes.
  Task task{};          ///< It has names: the model's, if the dataset has none.
  Split dataset{};
  std::optional<Annotations> annotations{};
  std::vector<std::size_t> annotated{};  ///< Each example's place in the annotations.
  int top = 0;
  std::vector<int> class_of{};  ///< For each class of the model, the task's class of that name, or kNoClass.
  std::vector<std::filesystem::path> sources{};  ///< The dataset's files and folders, also those of its other splits.
};

/// Throws ArgumentError for an option that is out of range.
void check_evaluation(const EvaluateOptions& options);

/// A model in training learns the dataset's numbers, whatever names lie beside its cfg.
enum class ClassMatch : std::uint8_t { by_name, by_number };

/// Throws an InputError that lists all that is wrong.
EvalSet read_eval_set(const std::filesystem::path& data, const ModelInfo& model, const EvaluateOptions& options,
                      ClassMatch match = ClassMatch::by_name);
EvalSet read_eval_set(const Dataset& dataset, const ModelInfo& model, const EvaluateOptions& options);
/// For the run that is training on `dataset`, and has settled its split.
EvalSet read_validation_set(const Dataset& dataset, const ModelInfo& model, const EvaluateOptions& options);

/// Decodes each image once. One that cannot be read is left out with a warning.
Evaluation evaluate(const EvalSet& set, const Model& model, const EvaluateOptions& options);

}  // namespace nightglass
