#include "train/checkpoint_saver.h"

#include <utility>

#include "base/output.h"
#include "eval/plot.h"
#include "media/drawn_mark.h"
#include "media/image_file.h"

namespace nightglass {

void write_drawing(const Image& image, const std::filesystem::path& path) {
  std::vector<std::uint8_t> bytes = encode_image(image, path);
  add_mark(bytes, drawn_mark(path, path.parent_path()));
  write_file(path, std::as_bytes(std::span(bytes)));
}

CheckpointSaver::CheckpointSaver(const RunFolder& files, Listener listener, const std::string& score_name,
                                 const History& history, std::int64_t last_row)
    : files_(files),
      listener_(std::move(listener)),
      score_name_(score_name),
      metrics_(files.metrics(), score_name, history, last_row),
      saved_iteration_(history.empty() ? 0 : history.back().iteration) {}

void CheckpointSaver::Snapshot::read(const TrainerState& trainer) {
  state.weights = trainer.weights_file();
  state.optimizer = trainer.optimizer_state();
  if (trainer.has_average()) averaged_weights = trainer.weights_file(TrainerState::Values::averaged);
}

void CheckpointSaver::start(Snapshot snapshot) {
  finish();
  if (listener_) return write(std::move(snapshot));
  writing_ = std::async([this, held = std::move(snapshot)]() mutable { write(std::exchange(held, {})); });
}

void CheckpointSaver::save_weights(std::string_view kind, std::span<const std::byte> bytes) {
  finish();
  write_weights(kind, bytes);
}

void CheckpointSaver::finish() {
  if (writing_.valid()) writing_.get();
}

void CheckpointSaver::poll() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) != std::future_status::timeout) finish();
}

std::int64_t CheckpointSaver::saved_iteration() const {
  if (writing_.valid()) writing_.wait();
  return saved_iteration_;
}

/// The state comes first, because a resumed run can restore the other files from it.
void CheckpointSaver::write(Snapshot snapshot) {
  if (snapshot.unread) snapshot.read(*snapshot.unread);
  const Checkpoint& state = snapshot.state;
  write_file(files_.state(), state.encode(), os::Durability::power_cut);
  if (!state.history.empty()) saved_iteration_ = state.history.back().iteration;
  if (snapshot.is_best) write_weights("best", state.weights);
  write_weights("last", state.weights);
  if (!snapshot.averaged_weights.empty()) write_weights("ema", snapshot.averaged_weights);
  metrics_.append(state.history, snapshot.last_row);

  TrainingCurves curves{files_.name(), state.iterations, score_name_};
  for (const IterationRecord& record : state.history) {
    curves.losses.push_back({record.iteration, record.average_loss});
    if (record.has_score()) curves.scores.push_back({record.iteration, record.score});
  }
  if (!curves.losses.empty()) write_drawing(plot_training(curves), files_.chart());
}

void CheckpointSaver::write_weights(std::string_view kind, std::span<const std::byte> bytes) const {
  write_file(files_.weights(kind), bytes, os::Durability::power_cut);
  if (listener_) listener_(files_.weights(kind));
}

}  // namespace nightglass
