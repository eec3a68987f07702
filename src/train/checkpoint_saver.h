#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "train/run_folder.h"

namespace nightglass {

/// Writes a run's files in order. Checkpoints go on a thread of their own, since a GPU makes dozens of updates in the
/// time that one takes. A failure is thrown by a later call, as an OutputError, and destruction waits for the writing.
class CheckpointSaver {
 public:
  /// Hears of each weights file, on the calling thread. If there is one, every call waits for its writing.
  using Listener = std::function<void(const std::filesystem::path&)>;

  struct Saving {
    Checkpoint state;
    std::int64_t iteration = 0;
    bool best = false;
    std::vector<std::byte> averaged_weights{};  ///< Empty without an average.
    std::string score_name{};
  };

  CheckpointSaver(const RunFolder& files, Listener listener) : files_(files), listener_(std::move(listener)) {}

  void start(Saving saving);
  void save_weights(std::string_view kind, std::span<const std::byte> bytes);
  void finish();
  /// As `finish`, if that would not wait.
  void poll();

  /// Of the last checkpoint that was written whole, once any writing has ended.
  std::optional<std::int64_t> saved_iteration() const;

 private:
  void write(const Saving& saving);
  void write_weights(std::string_view kind, std::span<const std::byte> bytes) const;

  const RunFolder& files_;
  Listener listener_;
  std::optional<std::int64_t> saved_iteration_;
  std::future<void> writing_;  // last, so that it ends before what it uses
};

}  // namespace nightglass
