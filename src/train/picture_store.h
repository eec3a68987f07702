#pragma once

#include <memory>
#include <mutex>

#include "backend/backend.h"
#include "train/canvas.h"

namespace nightglass {

struct PictureNeeds {
  std::size_t bytes = 0;        ///< Of all of a run's pictures, decoded.
  std::size_t sharp_boxes = 0;  ///< The most that one blur spares.
};

/// Decoded pictures in the memory of a device that paints collages. They stay for the whole run. Any thread may call
/// it.
class PictureStore {
 public:
  /// It holds nothing if the device has no room for `bytes` after all.
  PictureStore(std::shared_ptr<const Device> device, std::size_t bytes);

  std::size_t capacity() const { return capacity_; }
  /// A copy of `image` on the device, or null if it does not fit.
  std::shared_ptr<const SourceImage> keep(const SourceImage& image);

 private:
  std::shared_ptr<const Device> device_;
  std::unique_ptr<Buffer> buffer_;
  std::size_t capacity_ = 0;
  std::mutex mutex_;
  std::size_t used_ = 0;
};

}  // namespace nightglass
