#include "api/trainer.h"

#include "api/options.h"
#include "api/tensors.h"
#include "backend/registry.h"
#include "base/errors.h"
#include "formats/file_kind.h"
#include "train/augment.h"
#include "train/loss_settings.h"

namespace nightglass {

CheckedFiles check_for_training(const std::filesystem::path& data, const std::filesystem::path& cfg,
                                const CheckOptions& options, const RunSettings& run) {
  return check_training_files(data, cfg, options, run, [&](Network& network, Problems& problems) {
    problems.attempt([&] { const Schedule schedule(network.cfg.net, run.iterations); });
    problems.attempt([&] { Augmentation::read(network.cfg); });
    problems.attempt([&] { loss_layers(network); });
    for (const std::string& warning : unhonoured_keys(network.cfg)) problems.warning("{}", warning);
  });
}

std::unique_ptr<Learner> open_learner(const std::filesystem::path& cfg, const TrainerOptions& options,
                                      LearnerOptions more) {
  check_size(options.size);
  if (options.iterations && *options.iterations < 1)
    fail<ArgumentError>("iterations is {}; expected at least 1", *options.iterations);
  const InputFile file = InputFile::open(cfg);
  reject_other_kinds(file, FileKind::cfg);
  if (!options.weights.empty()) more.weights = InputFile::open(options.weights);
  more.clear = options.clear;
  more.seed = options.seed;
  more.iterations = options.iterations;
  more.size = options.size;
  more.memory_limit = options.memory_limit;
  return std::make_unique<Learner>(
      open_device(options.device, options.precision, thread_count(options.threads), Use::training), file,
      std::move(more));
}

struct Trainer::State {
  std::unique_ptr<Learner> learner;
};

Trainer::Trainer(const std::filesystem::path& cfg, const TrainerOptions& options)
    : state_(at_boundary([&] { return std::make_unique<State>(open_learner(cfg, options)); })) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const TrainerInfo& Trainer::info() const {
  return state_->learner->info();
}

std::int64_t Trainer::iteration() const {
  return state_->learner->iteration();
}

float Trainer::learning_rate() const {
  return state_->learner->rate();
}

float Trainer::step(const TensorView& images, std::span<const std::vector<Truth>> truths) {
  return at_boundary([&] {
    const std::vector<ImageView> views = tensor_images(images, info().input);
    if (truths.size() != views.size())
      fail<ArgumentError>("found {} images and truths for {}; expected as many", views.size(), truths.size());
    std::vector<TrainingImage> batch;
    batch.reserve(views.size());
    for (const ImageView& view : views) batch.push_back({view, truths[batch.size()]});
    return state_->learner->step(batch);
  });
}

void Trainer::save(const std::filesystem::path& path) {
  at_boundary([&] { write_file(path, state_->learner->weights_file(), os::Durability::power_cut); });
}

}  // namespace nightglass
