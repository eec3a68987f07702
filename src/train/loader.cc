#include "train/loader.h"

#include <algorithm>
#include <utility>

#include "pipeline/ordered_loop.h"

namespace nightglass {

PictureNeeds picture_needs(const Split& split, const Augmentation& augmentation, int channels) {
  PictureNeeds needs;
  for (const Example& example : split.examples) {
    needs.bytes += std::size_t{1} * example.size.width * example.size.height * channels;
    if (augmentation.blur > 0) needs.sharp_boxes = std::max(needs.sharp_boxes, example.truths.size());
  }
  return needs;
}

Loader::Loader(Split dataset, LoaderSettings settings, std::int64_t first_iteration)
    : dataset_(std::move(dataset)),
      settings_(std::move(settings)),
      cache_(dataset_.examples.size()),
      offered_(dataset_.examples.size()),
      iteration_(first_iteration) {}

std::span<const TrainingImage> Loader::next() {
  spent_ = std::exchange(current_, peeked_.views.empty() ? take() : std::exchange(peeked_, {}));
  return current_.views;
}

std::span<const TrainingImage> Loader::peek() {
  spent_ = {};  // freeing takes a while, so it too is done while the device works
  try {
    if (iteration_ < settings_.iterations) peeked_ = take();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `next` throws it, once this update can be saved
  }
  return peeked_.views;
}

Loader::Batch Loader::take() {
  const auto start = std::chrono::steady_clock::now();
  Batch batch = prefetched_.valid() ? prefetched_.get() : make_share(iteration_);
  waited_ = std::chrono::steady_clock::now() - start;
  if (++iteration_ < settings_.iterations)
    prefetched_ = std::async([this, iteration = iteration_] { return make_share(iteration); });
  return batch;
}

Loader::Batch Loader::make(std::int64_t iteration, ImageRange range, bool for_device) {
  constexpr std::uint64_t kStreams = 4ULL << 40;
  const Size usual{settings_.input.width, settings_.input.height};
  const Size size = settings_.augmentation.size_at(iteration, settings_.iterations, usual, settings_.seed);
  const auto pick = [&](double unit) {
    const auto index = static_cast<std::size_t>(unit * static_cast<double>(cache_.size()));
    const Example& example = dataset_.examples[index];
    // The host cannot paint from the store.
    return LabelledSource{for_device || !settings_.store ? cached(index) : decode(index),
                          settings_.augmentation.detector ? example.truths : std::vector{Truth{example.class_id}}};
  };

  Batch batch;
  batch.augmented.resize(for_device ? range.count : 0);
  batch.painted.resize(for_device ? 0 : range.count);
  batch.views.resize(range.count);
  const std::uint64_t first_stream = kStreams + iteration * settings_.batch + range.first;
  for_each_index(range.count, settings_.threads, {}, [&](std::size_t i) {
    Augmented made = augment(settings_.augmentation, size, {settings_.seed, first_stream + i}, pick);
    if (!for_device) {
      batch.views[i] = {batch.painted[i].emplace(paint(made.collage)), std::move(made.truths)};
      return;
    }
    made.fit_to_send();
    batch.views[i] = {{nullptr, size.width, size.height}, std::move(made.truths), &batch.augmented[i].collage};
    batch.augmented[i] = std::move(made);
  });
  return batch;
}

std::vector<Image> Loader::draw_samples(const std::vector<std::string>& names) {
  std::vector<Image> samples;
  const Batch batch = make(iteration_, {0, settings_.batch}, false);
  for (const auto& [image, truths, collage] : batch.views) {
    std::vector<Detection> labels;
    for (const auto& [class_id, given] : truths) {
      const CenterBox box = settings_.augmentation.detector ? given : CenterBox{0.5F, 0.5F, 1, 1};
      labels.push_back({class_id, names.at(class_id), 1, to_pixels(box, {image.width, image.height})});
    }
    samples.push_back(draw(image, labels));
  }
  return samples;
}

std::shared_ptr<const SourceImage> Loader::decode(std::size_t index) const {
  return std::make_shared<const SourceImage>(dataset_.image(index), settings_.input.channels);
}

std::shared_ptr<const SourceImage> Loader::cached(std::size_t index) {
  std::unique_lock lock(mutex_);
  if (cache_[index]) return cache_[index];
  // Of threads that meet here, only the first takes room for it.
  const bool is_first = !offered_[index];
  offered_[index] = true;
  lock.unlock();

  std::shared_ptr<const SourceImage> image = decode(index);
  if (!is_first) return image;
  if (auto stored = settings_.store ? settings_.store->keep(*image) : nullptr) image = std::move(stored);
  lock.lock();
  if (cached_bytes_ + image->bytes().size() <= settings_.cache_bytes) {
    cache_[index] = image;
    cached_bytes_ += image->bytes().size();
  }
  return image;
}

}  // namespace nightglass
