#include "train/trainer.h"

#include "backend/registry.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/options.h"
#include "base/output.h"
#include "distributed/crew.h"
#include "formats/file_kind.h"
#include "nightglass/pull.h"
#include "runtime/model_tensors.h"
#include "train/agreement.h"
#include "train/augment.h"
#include "train/loss_settings.h"

namespace nightglass {
namespace {

/// All that must be the same for ranks to keep the same weights.
std::vector<Fact> facts_of(const InputFile& cfg, const LearnerOptions& options, const Device& device) {
  const std::string id = device.info().id;
  return {
      {cfg.name(), fingerprint(cfg)},
      {options.weights ? options.weights->name() : "the starting weights",
       options.weights ? fingerprint(*options.weights) : "none"},
      {"the kind of device", fmt::format("{} in {}", id.substr(0, id.find(':')), precision_name(device.precision()))},
      {"the seed", std::to_string(options.seed)},
      {"the iterations", options.iterations ? std::to_string(*options.iterations) : "the cfg's"},
      {"the size", options.size ? fmt::format("{}x{}", options.size->width, options.size->height) : "the cfg's"},
      {"clear", options.clear ? "it on" : "it off"}};
}

}  // namespace

CheckedFiles check_for_training(const std::filesystem::path& data, const std::filesystem::path& cfg,
                                const CheckOptions& options, const RunSettings& run) {
  return check_training_files(data, cfg, options, run, [&](Network& network, Problems& problems) {
    problems.attempt([&] { const Schedule schedule(network.cfg.net, run.iterations); });
    problems.attempt([&] { Augmentation::read(network.cfg); });
    problems.attempt([&] { loss_layers(network); });
    for (const std::string& warning : unhonoured_keys(network.cfg)) problems.warning("{}", warning);
  });
}

InputFile snapshot_of_cfg(const std::filesystem::path& cfg) {
  const InputFile on_disk = InputFile::open(cfg);
  reject_other_kinds(on_disk, FileKind::cfg);
  return on_disk.snapshot(limits::kTextFileBytes);
}

std::unique_ptr<Learner> open_learner(Ranks& ranks, const Seat& seat, const InputFile& cfg,
                                      const TrainerOptions& options, LearnerOptions more) {
  check_size(options.size);
  if (options.iterations && *options.iterations < 1)
    fail<ArgumentError>("iterations is {}; expected at least 1", *options.iterations);
  if (!options.weights.empty()) more.weights = InputFile::open(options.weights);
  more.clear = options.clear;
  more.seed = options.seed;
  more.iterations = options.iterations;
  more.size = options.size;
  more.memory_limit = options.memory_limit;
  std::shared_ptr<const Device> device = open_device(seat.device, options.precision, seat.threads, Use::training);
  if (ranks.count() > 1) {
    require_same(ranks, facts_of(cfg, more, *device));
    more.ranks = &ranks;
  }
  more.warnings = seat.warnings;
  return std::make_unique<Learner>(std::move(device), cfg, std::move(more));
}

struct Trainer::State {
  State(const std::filesystem::path& cfg, const TrainerOptions& options)
      : crew(static_cast<int>(listed_devices(options.device).size())), learners(crew.size()) {
    crew.run([&](Ranks& ranks, int member) {
      const Seat seat = take_seat(ranks, options);
      TrainerOptions located = options;
      located.weights = locate(options.weights, Needs::weights);
      learners[member] = open_learner(ranks, seat, snapshot_of_cfg(locate(cfg, Needs::cfg)), located);
    });
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// The links of one process end soonest when they end together.
  ~State() {
    try {
      if (crew.size() > 1) crew.run([this](Ranks& /*ranks*/, int member) { learners[member].reset(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): then they end one by one
    }
  }

  /// All have the same weights.
  Learner& first() const { return *learners.front(); }

  Crew crew;
  std::vector<std::unique_ptr<Learner>> learners;  // one for each member
};

Trainer::Trainer(const std::filesystem::path& cfg, const TrainerOptions& options)
    : state_(at_boundary([&] { return std::make_unique<State>(cfg, options); })) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const TrainerInfo& Trainer::info() const {
  return state_->first().info();
}

std::int64_t Trainer::iteration() const {
  return state_->first().iteration();
}

float Trainer::learning_rate() const {
  return state_->first().rate();
}

float Trainer::step(const TensorView& images, std::span<const std::vector<Truth>> truths) {
  float loss = 0;
  const auto step = [&](Ranks& /*ranks*/, int member) {
    const std::vector<ImageView> views = tensor_images(images, info().input);
    if (truths.size() != views.size())
      fail<ArgumentError>("found {} images and truths for {}; expected as many", views.size(), truths.size());
    std::vector<TrainingImage> batch;
    batch.reserve(views.size());
    for (const ImageView& view : views) batch.push_back({view, truths[batch.size()]});
    Learner& learner = *state_->learners[member];
    learner.check(batch, info().batch);
    const float found = learner.step(std::span(batch).subspan(learner.share().first, learner.share().count));
    if (member == 0) loss = found;
  };
  at_boundary([&] { state_->crew.run(step); });
  return loss;
}

void Trainer::save(const std::filesystem::path& path) {
  at_boundary([&] { write_file(path, state_->first().weights_file(), os::Durability::power_cut); });
}

CheckReport check_dataset(const std::filesystem::path& data, const std::filesystem::path& cfg,
                          const CheckOptions& options) {
  return at_boundary([&] {
    require_range("threads", options.threads, 0, limits::kThreads);
    check_size(options.size);
    CheckOptions located = options;
    located.weights = locate(options.weights, Needs::weights);
    return check_for_training(data, locate(cfg, Needs::cfg), located, {}).report;
  });
}

}  // namespace nightglass
