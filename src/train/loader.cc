#include "train/loader.h"

#include <optional>

#include "pipeline/ordered_loop.h"

namespace nightglass {

Loader::Loader(Dataset dataset, const LoaderSettings& settings)
    : dataset_(std::move(dataset)), settings_(settings), cache_(dataset_.examples.size()) {}

std::vector<Augmented> Loader::batch(std::int64_t iteration) {
  std::vector<Augmented> images =
      ahead_.valid() && ahead_iteration_ == iteration ? ahead_.get() : make(iteration, settings_.share);
  ahead_iteration_ = iteration + 1;
  if (ahead_iteration_ < settings_.iterations)
    ahead_ = std::async([this, iteration] { return make(iteration + 1, settings_.share); });
  return images;
}

std::vector<Augmented> Loader::make(std::int64_t iteration, ImageRange range) {
  constexpr std::uint64_t kStreams = 4ULL << 40;
  const Size usual{settings_.input.width, settings_.input.height};
  const Size size = settings_.augmentation.size_at(iteration, settings_.iterations, usual, settings_.seed);
  const auto pick = [this](double unit) {
    return source(static_cast<std::size_t>(unit * static_cast<double>(cache_.size())));
  };

  std::vector<std::optional<Augmented>> made(range.count);
  const std::uint64_t first_stream = kStreams + iteration * settings_.batch + range.first;
  for_each_index(made.size(), settings_.threads, {}, [&](std::size_t i) {
    made[i] = augment(settings_.augmentation, size, {settings_.seed, first_stream + i}, pick);
  });
  std::vector<Augmented> images;
  images.reserve(made.size());
  for (std::optional<Augmented>& image : made) images.push_back(std::move(*image));
  return images;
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
