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
  ImageView image;  ///< With a collage, it has a size and no pixels.
  std::vector<Truth> truths;
  const ops::Collage* collage = nullptr;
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
  /// For images that have their pixels.
  BatchUploader(const Device& device, const Shape& largest_input, int images);
  /// For collages, on a device that paints.
  BatchUploader(const Device& device, const CollageRoom& room) : collages_(device.make_collage_upload(room)) {}

  /// Starts to upload `images`. They stay valid until the device has taken them, or this is destroyed.
  void start(std::span<const TrainingImage> images);
  /// Puts `images` into `input`. They are started now unless they were the last to be.
  void deliver(std::span<const TrainingImage> images, Queue& queue, const DeviceTensor& input);

 private:
  void start_collages(std::span<const TrainingImage> images);
  void start_frames(std::span<const TrainingImage> images);

  int channels_ = 0;
  const TrainingImage* started_ = nullptr;
  std::unique_ptr<CollageUpload> collages_;
  std::vector<NetworkPixels> pixels_;
  std::vector<Frame> frames_;
  std::vector<std::unique_ptr<Upload>> uploads_;  // last, since they read the others
};

}  // namespace nightglass
