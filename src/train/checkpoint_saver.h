#pragma once

#include <functional>
#include <future>
#include <optional>

#include "train/checkpoint.h"
#include "train/run_folder.h"
#include "train/trainer_state.h"

namespace nightglass {

/// Writes a chart or a sample with the mark that keeps it out of a dataset that is given as a folder.
void write_drawing(const Image& image, const std::filesystem::path& path);

/// Writes a run's files in order. Checkpoints go on a thread of their own, since a GPU makes dozens of updates in the
/// time that one takes. A failure is thrown by a later call, as an OutputError, and destruction waits for the writing.
class CheckpointSaver {
 public:
  /// Called for each weights file, on the calling thread. If there is one, every call waits for its writing.
  using Listener = std::function<void(const std::filesystem::path&)>;

  struct Snapshot {
    Checkpoint state;
    std::int64_t last_row = 0;  ///< For the CSV file, whose row of an iteration waits for its score.
    bool is_best = false;
    std::vector<std::byte> averaged_weights{};  ///< Empty without an average.
    std::optional<TrainerState> unread{};       ///< If set, the saver reads it before it writes.

    /// Fills in the weights and the optimiser.
    void read(const TrainerState& trainer);
  };

  /// `history` and `last_row` are those of the checkpoint that the run resumes from, if any.
  CheckpointSaver(const RunFolder& files, Listener listener, const std::string& score_name, const History& history,
                  std::int64_t last_row);

  void start(Snapshot snapshot);
  void save_weights(std::string_view kind, std::span<const std::byte> bytes);
  void finish();
  /// As `finish`, if that would not wait.
  void poll();

  /// Of the last complete checkpoint, once any writing has ended. 0 without one.
  std::int64_t saved_iteration() const;

 private:
  void write(Snapshot snapshot);
  void write_weights(std::string_view kind, std::span<const std::byte> bytes) const;

  const RunFolder& files_;
  Listener listener_;
  std::string score_name_;
  MetricsFile metrics_;
  std::int64_t saved_iteration_;
  std::future<void> writing_;  // last, so that it ends before what it uses
};

}  // namespace nightglass
