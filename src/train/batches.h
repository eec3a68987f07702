#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "train/loader.h"

namespace nightglass {

/// A run's batches, each kept for as long as a trainer may read it. So this must outlive the trainer.
class Batches {
 public:
  Batches(Dataset dataset, const LoaderSettings& settings);

  /// Throws InputError if an image can no longer be read.
  std::span<const TrainingImage> begin(std::int64_t iteration);
  /// What `begin` will give next, so that it can be sent early. Empty at the end, and if `begin` is going to throw.
  std::span<const TrainingImage> peek();

  /// How long the last batch had to be waited for.
  double waited_seconds() const { return waited_.count(); }

  /// Draws the images of all ranks, with their boxes.
  void save_samples(std::int64_t iteration, const std::filesystem::path& folder, const std::vector<std::string>& names);

 private:
  struct Loaded {
    std::vector<Augmented> images{};
    std::vector<TrainingImage> views{};
  };

  Loaded load(std::int64_t iteration);

  Loader loader_;
  std::int64_t next_iteration_ = 0;
  Loaded spent_;
  Loaded current_;
  Loaded upcoming_;
  std::chrono::duration<double> waited_{};
};

}  // namespace nightglass
