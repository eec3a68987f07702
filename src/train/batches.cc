#include "train/batches.h"

#include <fmt/core.h>

#include <utility>

#include "base/file.h"
#include "base/output.h"

namespace nightglass {

Batches::Batches(Dataset dataset, const LoaderSettings& settings) : loader_(std::move(dataset), settings) {}

std::span<const TrainingImage> Batches::begin(std::int64_t iteration) {
  spent_ = std::exchange(current_, upcoming_.images.empty() ? load(iteration) : std::exchange(upcoming_, {}));
  next_iteration_ = iteration + 1;
  return current_.views;
}

std::span<const TrainingImage> Batches::peek() {
  spent_ = {};  // freeing takes a while, so it too is done while the device works
  try {
    if (next_iteration_ < loader_.settings().iterations) upcoming_ = load(next_iteration_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it comes again, once this update can be saved
  }
  return upcoming_.views;
}

Batches::Loaded Batches::load(std::int64_t iteration) {
  const auto start = std::chrono::steady_clock::now();
  Loaded batch{loader_.batch(iteration)};
  for (const auto& [image, truths] : batch.images) batch.views.push_back({image, truths});
  waited_ = std::chrono::steady_clock::now() - start;
  return batch;
}

void Batches::save_samples(std::int64_t iteration, const std::filesystem::path& folder,
                           const std::vector<std::string>& names) {
  make_folder(folder);
  int number = 0;
  for (const auto& [image, truths] : loader_.whole_batch(iteration)) {
    std::vector<Detection> labels;
    for (const auto& [class_id, given] : truths) {
      const CenterBox box = loader_.settings().augmentation.detector ? given : CenterBox{0.5F, 0.5F, 1, 1};
      labels.push_back({class_id, names.at(class_id), 1, to_pixels(box, {image.width(), image.height()})});
    }
    draw(image, labels).write(folder / fmt::format("sample_{:03}.png", number++));
  }
}

}  // namespace nightglass
