#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "nightglass/train.h"
#include "train/batch_uploader.h"
#include "train/gradient_reducer.h"
#include "train/picture_store.h"
#include "train/schedule.h"
#include "train/trainer_state.h"

namespace nightglass {

struct DeviceTrainerOptions {
  std::optional<InputFile> weights{};  ///< Whole, or the leading layers. The rest start at random.
  bool clear = false;                  ///< Count iterations from 0, whatever the weights say.
  std::uint64_t seed = 0;
  std::optional<int> iterations{};  ///< As for Schedule.
  int shortest_burn_in = Schedule::kShortestBurnIn;
  std::optional<Size> size{};          ///< Replaces the cfg's.
  std::optional<Size> largest_size{};  ///< That `step` will get, if it is above that.
  std::optional<std::size_t> memory_limit{};
  std::size_t reserved_bytes = 0;     ///< Of the limit and of the free memory, for the caller.
  std::optional<int> subdivisions{};  ///< Exactly these, as a resumed run needs. Else the cfg's, raised to fit.
  /// Those that it trains with. All make their trainers together, from the same files, and step them together.
  Ranks* ranks = nullptr;
  std::vector<std::string> warnings{};  ///< The caller's, to go with its own.
  /// If the caller can give collages. Where the trainer then has a `picture_store`, it takes nothing else.
  std::optional<PictureNeeds> pictures{};
  bool copies_state = false;  ///< Whether to keep room for `copied_state`.
};

/// A network being trained on one device: the weights, the optimiser, and one update at a time.
/// The same seed and the same batches give the same bytes. One thread uses it at a time.
class DeviceTrainer {
 public:
  using Batch = std::span<const TrainingImage>;

  /// Throws InputError, or MemoryError if not even one image at a time fits.
  DeviceTrainer(std::shared_ptr<const Device> device, InputFile cfg, DeviceTrainerOptions options);

  const TrainerInfo& info() const { return info_; }
  const Schedule& schedule() const { return schedule_; }
  /// The updates made so far.
  std::int64_t iteration() const { return static_cast<std::int64_t>(seen_ / info_.batch); }
  /// Of the last update.
  float rate() const;
  const std::vector<HeadReport>& head_reports() const { return head_reports_; }

  /// The images of each batch that this rank takes: all, if it is alone.
  ImageRange share() const { return {mini_batches().first * mini_batch(), mini_batches().count * mini_batch()}; }
  /// Null unless the device paints. It has what memory training leaves.
  const std::shared_ptr<PictureStore>& picture_store() const { return picture_store_; }
  /// False after a failure in the middle of an update.
  bool is_intact() const { return !broken_; }

  /// Throws ArgumentError unless `batch` is `count` images that it can train on.
  void check(Batch batch, int count) const;

  /// One update from its share of a batch, all of one size. Returns the loss as Darknet reports it.
  /// Throws DivergenceError if that is not finite. After any error but ArgumentError, the trainer is of no more use.
  float step(Batch batch) {
    return step(batch, [] { return Batch(); });
  }
  /// The same, and sends the start of `following()` to the device while that works. It is empty or the next step's
  /// batch, and stays valid until that step or the trainer ends.
  float step(Batch batch, FunctionRef<Batch()> following);

  using Values = TrainerState::Values;
  /// Whether `ema_alpha` has an average under way.
  bool has_average() const { return has_average_; }
  /// It can be read until the next step.
  TrainerState state();
  /// One that reads a copy on the device, from any thread and also after the trainer has ended, until this is called
  /// again. None unless `copies_state` was asked for and the device has room.
  std::optional<TrainerState> copied_state();

  std::vector<std::byte> weights_file(Values values = Values::current) { return state().weights_file(values); }
  std::vector<float> optimizer_state() { return state().optimizer_state(); }
  /// Throws InputError if it has another length than this network's.
  void restore_optimizer_state(std::span<const float> state);

  /// For tests: what a loss layer passed back in the last mini-batch.
  std::vector<float> loss_delta(std::size_t loss);

 private:
  struct StateCopy {
    std::shared_ptr<const Device> device;
    std::unique_ptr<Buffer> buffer;
    std::unique_ptr<Queue> queue;
  };

  std::unique_ptr<TrainingPlan> compile(Network& network, int stopped_layer) const;
  void spread_over_ranks();
  bool suits_ranks(int subdivisions) const;
  void fit_memory();
  void use_spare_memory();
  std::size_t bytes_of_plan(const TrainingPlan& compiled) const;
  bool paints() const { return options_.pictures && device_->paints(); }
  CollageRoom collage_room(const Shape& input) const { return {input, mini_batch(), options_.pictures->sharp_boxes}; }
  void enter(std::unique_ptr<TrainingPlan> compiled, ParameterId first_to_write);
  double run_mini_batches(Batch batch, FunctionRef<Batch()> following);
  void launch_forward(Batch images);
  double run_backward(bool is_last, FunctionRef<void()> meanwhile);
  double gather_loss(double own);
  void update();
  bool is_time_to_average() const;
  void require_intact() const;

  int mini_batch() const { return info_.batch / info_.subdivisions; }
  MiniBatchRange mini_batches() const {
    return MiniBatchRange::of(reducer_ ? options_.ranks->index() : 0, info_.ranks, info_.subdivisions);
  }
  std::size_t state_bytes() const {
    return compiled_->plan.parameter_offsets[compiled_->training.persistent_parameters];
  }
  Address address_of(ParameterId id) const { return {parameters_.get(), compiled_->plan.parameter_offsets[id]}; }
  void write_parameter(ParameterId id, std::span<const std::byte> bytes, std::size_t offset = 0);

  std::shared_ptr<const Device> device_;
  InputFile cfg_;
  DeviceTrainerOptions options_;
  Network network_;  // at the usual size
  Schedule schedule_;
  TrainerInfo info_;
  std::uint64_t seen_ = 0;
  float average_keep_ = 0;
  bool has_average_ = false;
  bool broken_ = false;
  std::vector<HeadReport> head_reports_;

  // Sized for the largest plan, and kept for the whole run.
  std::size_t parameter_bytes_ = 0;
  std::size_t arena_bytes_ = 0;
  std::size_t spare_bytes_ = 0;
  bool lean_ = false;
  std::shared_ptr<PictureStore> picture_store_;
  std::shared_ptr<StateCopy> state_copy_;
  std::unique_ptr<Buffer> parameters_;
  std::unique_ptr<Buffer> arena_;
  std::array<BatchUploader, 2> uploaders_;  // the first is the next to deliver
  std::unique_ptr<TrainingPlan> compiled_;
  int stopped_layer_ = -1;                  // of that plan
  std::optional<GradientReducer> reducer_;  // last, so that its sums end before their memory goes
};

}  // namespace nightglass
