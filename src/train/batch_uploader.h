#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "media/frame.h"
#include "nightglass/trainer.h"

namespace nightglass {

/// One image of a batch, at the size to train on. A classifier takes the class of the first truth.
struct TrainingImage {
  ImageView image;
  std::vector<Truth> truths;
};

/// A part of a batch.
struct ImageRange {
  int first = 0;
  int count = 0;
};

/// Uploads one mini-batch at a time to a device. With two, one fills while the device works on the other.
class BatchUploader {
 public:
  BatchUploader() = default;
  BatchUploader(const Device& device, const Shape& largest_input, int images);

  /// Starts to upload `images`. They stay valid until the device has taken them, or this is destroyed.
  void start(std::span<const TrainingImage> images);
  /// Puts `images` into `input`. They are started now unless they were the last to be.
  void deliver(std::span<const TrainingImage> images, Queue& queue, const DeviceTensor& input);

 private:
  int channels_ = 0;
  const TrainingImage* started_ = nullptr;
  std::vector<NetworkPixels> pixels_;
  std::vector<Frame> frames_;
  std::vector<std::unique_ptr<Upload>> uploads_;  // last, since they read the others
};

}  // namespace nightglass
