#include "train/trainer.h"

#include "backend/registry.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/options.h"
#include "base/output.h"
#include "distributed/local_ranks.h"
#include "formats/file_kind.h"
#include "nightglass/pull.h"
#include "runtime/model_state.h"
#include "train/rank_consistency.h"
#include "train/run_folder.h"

namespace nightglass {
namespace {

/// All that must be the same for ranks to keep the same weights.
std::vector<RankSetting> settings_of(const InputFile& cfg, const DeviceTrainerOptions& options, const Device& device) {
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

InputFile snapshot_of_cfg(const std::filesystem::path& cfg) {
  const InputFile on_disk = InputFile::open(cfg);
  reject_other_kinds(on_disk, FileKind::cfg);
  return on_disk.snapshot(limits::kTextFileBytes);
}

std::unique_ptr<DeviceTrainer> open_device_trainer(Ranks& ranks, const RankPlacement& placement, const InputFile& cfg,
                                                   const TrainerOptions& options, DeviceTrainerOptions more) {
  check_size(options.size);
  if (options.iterations && *options.iterations < 1)
    fail<ArgumentError>("iterations is {}; expected at least 1", *options.iterations);
  if (!options.weights.empty()) more.weights = InputFile::open(options.weights);
  more.clear = options.clear;
  more.seed = options.seed;
  more.iterations = options.iterations;
  more.size = options.size;
  more.memory_limit = options.memory_limit;
  more.warnings = placement.warnings;
  std::shared_ptr<const Device> device =
      open_device(placement.device, options.precision, placement.threads, Use::training, &more.warnings);
  if (ranks.count() > 1) {
    require_same(ranks, settings_of(cfg, more, *device));
    more.ranks = &ranks;
  }
  return std::make_unique<DeviceTrainer>(std::move(device), cfg, std::move(more));
}

struct Trainer::State {
  State(const std::filesystem::path& cfg, const TrainerOptions& options)
      : local_ranks(static_cast<int>(listed_devices(options.device).size())), trainers(local_ranks.size()) {
    local_ranks.run([&](Ranks& ranks, int local_rank) {
      const RankPlacement placement = place_rank(ranks, options);
      TrainerOptions located = options;
      located.weights = locate(options.weights, Needs::weights);
      const std::filesystem::path cfg_file = locate(cfg, Needs::cfg);
      trainers[local_rank] = open_device_trainer(ranks, placement, snapshot_of_cfg(cfg_file), located);
      if (local_rank > 0) return;
      cfg_path = std::filesystem::absolute(cfg_file);
      starting_weights = os::file_id(located.weights);
    });
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// The communicators of one process end soonest when they end together.
  ~State() {
    try {
      if (local_ranks.size() > 1)
        local_ranks.run([this](Ranks& /*ranks*/, int local_rank) { trainers[local_rank].reset(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): then they end one by one
    }
  }

  /// All have the same weights.
  DeviceTrainer& first() const { return *trainers.front(); }

  std::filesystem::path cfg_path;
  std::optional<os::FileId> starting_weights;
  LocalRanks local_ranks;
  std::vector<std::unique_ptr<DeviceTrainer>> trainers;  // one for each local rank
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
  const auto step = [&](Ranks& /*ranks*/, int local_rank) {
    const std::vector<ImageView> views = tensor_images(images, info().input);
    if (truths.size() != views.size())
      fail<ArgumentError>("found {} images and truths for {}; expected as many", views.size(), truths.size());
    std::vector<TrainingImage> batch;
    batch.reserve(views.size());
    for (const ImageView& view : views) batch.push_back({view, truths[batch.size()]});
    DeviceTrainer& trainer = *state_->trainers[local_rank];
    trainer.check(batch, info().batch);
    const float found = trainer.step(std::span(batch).subspan(trainer.share().first, trainer.share().count));
    if (local_rank == 0) loss = found;
  };
  at_boundary([&] { state_->local_ranks.run(step); });
  return loss;
}

void Trainer::save(const std::filesystem::path& path) {
  at_boundary([&] {
    const ProtectedInputs cfg{state_->cfg_path};
    const std::vector<std::byte> weights = state_->first().weights_file();
    if (state_->starting_weights && os::file_id(path) == state_->starting_weights) back_up_permanently(path);
    write_file(path, weights, os::Durability::power_cut);
  });
}

}  // namespace nightglass
