#include "train/loader.h"

#include <utility>

#include "pipeline/ordered_loop.h"

namespace nightglass {

Loader::Loader(Split dataset, const LoaderSettings& settings, std::int64_t first_iteration)
    : dataset_(std::move(dataset)),
      settings_(settings),
      cache_(dataset_.examples.size()),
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
  Batch batch = prefetched_.valid() ? prefetched_.get() : make(iteration_, settings_.share);
  waited_ = std::chrono::steady_clock::now() - start;
  if (++iteration_ < settings_.iterations)
    prefetched_ = std::async([this, iteration = iteration_] { return make(iteration, settings_.share); });
  return batch;
}

Loader::Batch Loader::make(std::int64_t iteration, ImageRange range) {
  constexpr std::uint64_t kStreams = 4ULL << 40;
  const Size usual{settings_.input.width, settings_.input.height};
  const Size size = settings_.augmentation.size_at(iteration, settings_.iterations, usual, settings_.seed);
  const auto pick = [this](double unit) {
    return source(static_cast<std::size_t>(unit * static_cast<double>(cache_.size())));
  };

  Batch batch;
  batch.images.resize(range.count);
  const std::uint64_t first_stream = kStreams + iteration * settings_.batch + range.first;
  for_each_index(range.count, settings_.threads, {}, [&](std::size_t i) {
    batch.images[i] = augment(settings_.augmentation, size, {settings_.seed, first_stream + i}, pick);
  });
  for (const std::optional<Augmented>& made : batch.images) batch.views.push_back({made->image, made->truths});
  return batch;
}

std::vector<Image> Loader::draw_samples(const std::vector<std::string>& names) {
  std::vector<Image> samples;
  const Batch batch = make(iteration_, {0, settings_.batch});
  for (const auto& [image, truths] : batch.views) {
    std::vector<Detection> labels;
    for (const auto& [class_id, given] : truths) {
      const CenterBox box = settings_.augmentation.detector ? given : CenterBox{0.5F, 0.5F, 1, 1};
      labels.push_back({class_id, names.at(class_id), 1, to_pixels(box, {image.width, image.height})});
    }
    samples.push_back(draw(image, labels));
  }
  return samples;
}

LabelledSource Loader::source(std::size_t index) {
  const Example& example = dataset_.examples[index];
  LabelledSource result{nullptr,
                        settings_.augmentation.detector ? example.truths : std::vector{Truth{example.class_id}}};
  std::unique_lock lock(mutex_);
  result.image = cache_[index];
  if (result.image) return result;

  lock.unlock();
  result.image = std::make_shared<const SourceImage>(dataset_.image(index), settings_.input.channels);
  lock.lock();
  if (!cache_[index] && cached_bytes_ + result.image->bytes.size() <= settings_.cache_bytes) {
    cache_[index] = result.image;
    cached_bytes_ += result.image->bytes.size();
  }
  return result;
}

}  // namespace nightglass
