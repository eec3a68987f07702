#include "train/validator.h"

#include <cmath>

#include "runtime/load.h"

namespace nightglass {

Validator::Validator(const Source& source, ModelFile cfg, const std::string& device, const TrainOptions& options)
    : cfg_(std::move(cfg)),
      load_{.device = device,
            .precision = "fp32",  // weights that are far from trained can leave the range of fp16
            .threads = options.trainer.threads,
            .size = options.trainer.size,
            .max_contexts = 1,
            .max_batch = 1},
      options_(options.evaluation) {
  options_.read = options.read;
  ModelInfo model = Model::inspect(cfg_.path, load_);
  bytes_ = model.max_bytes;
  if (const auto* dataset = std::get_if<const Dataset*>(&source)) {
    model.names = (*dataset)->names;  // they may have been corrected since the run began
    set_ = read_validation_set(**dataset, model, options_);
  } else {
    set_ = read_eval_set(std::get<std::filesystem::path>(source), model, options_, ClassMatch::by_number);
  }
}

float Validator::score(const InputFile& weights, const std::function<void(const Evaluation&)>& listener) const {
  const Model model = load_found({run_name(cfg_.path), cfg_, ModelFile{weights, {}}}, load_);
  const Evaluation result = evaluate(set_, model, options_);
  if (listener) listener(result);
  return static_cast<float>(result.detector ? result.detector->map : result.classifier->top1);
}

std::filesystem::path Validator::report(const std::filesystem::path& weights,
                                        const std::filesystem::path& folder) const {
  EvaluateOptions options = options_;
  options.report = folder;
  const std::string name = std::filesystem::absolute(folder).lexically_normal().parent_path().filename().string();
  return evaluate(set_, load_found({name, cfg_, ModelFile{InputFile::open(weights), weights}}, load_), options).report;
}

void Validator::confirm_best_score(const std::filesystem::path& weights, History& history, Problems& problems) const {
  constexpr float kRounding = 1e-4F;
  const auto best = best_record(history);
  if (best == history.end()) return;
  const float now = is_there(weights) ? score(InputFile::open(weights)) : IterationRecord::kNoScore;
  if (std::abs(now - best->score) <= kRounding) return;
  problems.warning("{}: had the score {:.4f}, and now {}. The run's earlier scores no longer count", weights.string(),
                   best->score, is_there(weights) ? fmt::format("has {:.4f}", now) : "is missing");
  for (IterationRecord& record : history) record.score = IterationRecord::kNoScore;
  best->score = now;
}

}  // namespace nightglass
