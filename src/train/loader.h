#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <vector>

#include "dataset/dataset.h"
#include "train/augment.h"
#include "train/batch_uploader.h"
#include "train/picture_store.h"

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
  /// If the device paints. Batches are then collages, and pictures are cached here first.
  std::shared_ptr<PictureStore> store{};
};

/// What a device that paints would be given of `split`.
PictureNeeds picture_needs(const Split& split, const Augmentation& augmentation, int channels);

/// The data loader: augmented batches, prefetched by one. Each depends on the seed and its iteration alone, so there
/// is no state to save. It must outlive the DeviceTrainer, which reads a batch until the next step.
class Loader {
 public:
  Loader(Split dataset, LoaderSettings settings, std::int64_t first_iteration);

  /// This rank's share of the next batch. Throws InputError if an image can no longer be read.
  std::span<const TrainingImage> next();
  /// What `next` will give, so that it can be uploaded early. Empty at the end, and if `next` is going to throw.
  std::span<const TrainingImage> peek();
  /// How long the last batch had to be waited for.
  double waited_seconds() const { return waited_.count(); }

  /// The next batch of all ranks, with its boxes drawn.
  std::vector<Image> draw_samples(const std::vector<std::string>& names);

 private:
  struct Batch {
    std::vector<Augmented> augmented{};
    std::vector<std::optional<Image>> painted{};
    std::vector<TrainingImage> views{};
  };

  Batch take();
  Batch make(std::int64_t iteration, ImageRange range, bool for_device);
  Batch make_share(std::int64_t iteration) { return make(iteration, settings_.share, settings_.store != nullptr); }
  std::shared_ptr<const SourceImage> decode(std::size_t index) const;
  std::shared_ptr<const SourceImage> cached(std::size_t index);

  Split dataset_;
  LoaderSettings settings_;

  // The first images to be drawn stay until both caches are full. Every image is as likely as any other, so evicting
  // gains nothing.
  std::mutex mutex_;
  std::vector<std::shared_ptr<const SourceImage>> cache_;
  std::vector<bool> offered_;  // to the caches
  std::size_t cached_bytes_ = 0;

  std::int64_t iteration_;  // of the batch that `take` gives next, counted from 0
  Batch spent_;
  Batch current_;
  Batch peeked_;
  std::chrono::duration<double> waited_{};
  std::future<Batch> prefetched_;  // last, so that it ends before what it uses
};

}  // namespace nightglass
