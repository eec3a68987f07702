#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <vector>

#include "dataset/dataset.h"
#include "train/augment.h"
#include "train/batch_uploader.h"

namespace nightglass {

struct LoaderSettings {
  Augmentation augmentation;
  Shape input;
  int batch = 1;
  int iterations = 0;
  std::uint64_t seed = 0;
  int threads = 1;
  std::size_t cache_bytes = 0;
  ImageRange share{};  ///< Of each batch, for this rank.
};

/// Augmented batches. Each depends on the seed and its iteration alone, so there is no state to save.
class Loader {
 public:
  Loader(Dataset dataset, const LoaderSettings& settings);

  const LoaderSettings& settings() const { return settings_; }

  /// This rank's share, with iterations counted from 0. It also starts on the next one. Throws InputError if an image
  /// can no longer be read.
  std::vector<Augmented> batch(std::int64_t iteration);
  std::vector<Augmented> whole_batch(std::int64_t iteration) { return make(iteration, {0, settings_.batch}); }

 private:
  std::vector<Augmented> make(std::int64_t iteration, ImageRange range);
  LabelledSource source(std::size_t index);

  Dataset dataset_;
  LoaderSettings settings_;

  // The first images to be drawn stay until it is full. Every image is as likely as any other, so evicting gains
  // nothing.
  std::mutex mutex_;
  std::vector<std::shared_ptr<const SourceImage>> cache_;
  std::size_t cached_bytes_ = 0;

  std::int64_t ahead_iteration_ = -1;
  std::future<std::vector<Augmented>> ahead_;  // last, so that it ends before what it uses
};

}  // namespace nightglass
