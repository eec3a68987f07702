#include "train/checkpoint_saver.h"

#include <utility>

namespace nightglass {

void CheckpointSaver::start(Saving saving) {
  finish();
  if (listener_) return write(saving);
  writing_ = std::async([this, held = std::move(saving)]() mutable { write(std::exchange(held, {})); });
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

std::optional<std::int64_t> CheckpointSaver::saved_iteration() const {
  if (writing_.valid()) writing_.wait();
  return saved_iteration_;
}

/// A run resumes from the state, so that comes as early as it can: after the best weights, which it counts as saved.
void CheckpointSaver::write(const Saving& saving) {
  if (saving.best) write_weights("best", saving.state.weights);
  files_.save_state(saving.state);
  saved_iteration_ = saving.iteration;
  write_weights("last", saving.state.weights);
  if (!saving.averaged_weights.empty()) write_weights("ema", saving.averaged_weights);
  files_.save_metrics(saving.state.history, saving.state.iterations, saving.score_name);
}

void CheckpointSaver::write_weights(std::string_view kind, std::span<const std::byte> bytes) const {
  files_.save_weights(kind, bytes);
  if (listener_) listener_(files_.weights(kind));
}

}  // namespace nightglass
